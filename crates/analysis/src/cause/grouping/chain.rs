//! Finding the root of a chain of exceptions, in the forms that the runtimes print.

use std::borrow::Cow;

use memchr::memmem;

use super::frames::{self, is_frame};

const PYTHON_START: &str = "Traceback (most recent call last)";
/// Python prints this between an exception and another that merely came while it was handled.
const PYTHON_CONTEXT: &str = "\nDuring handling of the above exception";
const PYTHON_CAUSE: &str = "\nThe above exception was the direct cause";
/// What precedes an inner exception: on the JVM and in Rust, in Node, and in .NET.
const INNER_FOLLOWS: [&str; 3] = ["\nCaused by:", "[cause]: ", "---> "];
/// PHP prints the root first, and this before each exception that wraps it.
const OUTER_FOLLOWS: &str = "\n\nNext ";
const MESSAGE_BYTES: usize = 4000;

pub struct Failure<'a> {
    pub message: Cow<'a, str>,
    /// Whether the message is that of an inner exception.
    pub is_root: bool,
    /// The application's, from the innermost.
    pub frames: Vec<String>,
}

pub fn read<'a>(error: &'a str, trace: &'a str) -> Failure<'a> {
    if trace.is_empty() && !error.contains('\n') && !error.contains("--->") {
        return Failure { message: error.into(), is_root: false, frames: Vec::new() };
    }
    let text = if trace.is_empty() { error } else { trace };
    let (root, frames) = if has(text, PYTHON_START) { python(text) } else { other(text) };
    let (root, outer) = (root.or_else(|| other(error).0).filter(|root| !root.is_empty()), heading(error));
    let is_root = root.is_some();
    let message = match root {
        Some(root) if outer.contains(&root) && frames.is_empty() => outer,
        // With no frames, only the outer message tells what the application was doing.
        Some(root) if frames.is_empty() && !root.contains(&outer) => format!("{root}; then {outer}"),
        Some(root) => root,
        None => with_exception(outer, trace),
    };
    Failure { message: if message.is_empty() { error.into() } else { message.into() }, is_root, frames }
}

fn has(text: &str, part: &str) -> bool {
    memmem::find(text.as_bytes(), part.as_bytes()).is_some()
}

/// An application may write a fixed sentence as its error, and the exception only into the trace.
fn with_exception(error: String, trace: &str) -> String {
    let raised = if has(trace, PYTHON_START) { python_exception(trace) } else { heading(trace) };
    let Some((class, message)) = raised.split_once(": ") else { return error };
    let is_class = !class.contains(' ') && (class.ends_with("Error") || class.ends_with("Exception"));
    let start = |text: &str| text[..text.floor_char_boundary(16)].to_owned();
    let is_told = error.contains(&start(message.trim_start())) || raised.contains(&start(&error));
    if is_class && !is_told { format!("{error}: {raised}") } else { error }
}

/// The root's message if there is a chain, and the frames.
fn python(trace: &str) -> (Option<String>, Vec<String>) {
    let parts: Vec<_> = trace.split(PYTHON_CONTEXT).flat_map(|part| part.split(PYTHON_CAUSE)).take(32).collect();
    let frames = frames::of_application(parts.iter().flat_map(|part| part.lines().rev()));
    let root = (parts.len() > 1).then(|| python_exception(parts[0])).map(|root| {
        // The first may be an expected one, such as a miss in a cache, so the one that followed counts too.
        let later = trace.rsplit_once(PYTHON_CONTEXT).and_then(|(_, later)| later.split(PYTHON_CAUSE).next());
        let later = later.map(python_exception).filter(|later| !later.is_empty());
        let says_the_same = |later: &String| later.split_once(": ").is_some_and(|(_, text)| root.ends_with(text));
        later.filter(|later| !says_the_same(later)).map_or(root.clone(), |later| format!("{root}; then {later}"))
    });
    (root, frames)
}

/// It follows the last frame and that frame's source.
fn python_exception(part: &str) -> String {
    let end = memmem::rfind(part.as_bytes(), b"  File \"").map_or(part, |at| &part[at..]);
    joined(end.lines().skip_while(|line| line.starts_with([' ', '\t', ',']) || line.starts_with(PYTHON_START)))
}

fn other(trace: &str) -> (Option<String>, Vec<String>) {
    if let Some(at) = memmem::find(trace.as_bytes(), OUTER_FOLLOWS.as_bytes()) {
        return (Some(heading(&trace[..at])), frames::of_application(trace.lines()));
    }
    for mark in INNER_FOLLOWS {
        // A line of .NET's trace for an `AggregateException` repeats an exception after the frames.
        let is_repeat = |start: usize| trace[start..].starts_with("(Inner Exception #");
        let starts = memmem::find_iter(trace.as_bytes(), mark).map(|at| at + mark.len());
        let starts: Vec<_> = starts.filter(|&start| !is_repeat(start)).take(32).collect();
        let Some(&root) = starts.last() else { continue };
        // An inner exception leaves out the frames that it shares with the one around it.
        let ends = starts.iter().copied().chain([trace.len()]);
        let parts: Vec<_> = [0].into_iter().chain(starts.iter().copied()).zip(ends).collect();
        let lines = parts.into_iter().rev().flat_map(|(start, end)| trace[start..end].lines());
        return (Some(heading(&trace[root..])), frames::of_application(lines));
    }
    (None, frames::of_application(trace.lines()))
}

/// The lines before the first frame.
fn heading(text: &str) -> String {
    let ends = |line: &str| {
        let line = line.trim().to_ascii_lowercase();
        ["stack trace:", "stack backtrace:", "--- end of", "... "].iter().any(|mark| line.starts_with(mark))
    };
    let mut lines = text.trim_start().lines();
    let first = lines.next().filter(|line| !is_frame(line) || line.contains("': "));
    first
        .map(|first| joined([first].into_iter().chain(lines.take_while(|it| !is_frame(it) && !ends(it)))))
        .unwrap_or_default()
}

/// Without the lines that underline a piece of source code.
fn joined<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for line in lines.map(str::trim).filter(|line| !line.chars().all(|mark| matches!(mark, '^' | '~'))) {
        text.push_str(if text.is_empty() { "" } else { " " });
        text.push_str(&line[..line.floor_char_boundary(MESSAGE_BYTES)]);
        if text.len() >= MESSAGE_BYTES {
            break;
        }
    }
    text
}
