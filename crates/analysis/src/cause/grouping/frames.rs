//! Reading stack frames, and keeping those of the application.
//!
//! A frame is its function's name with no line number, so that it stays the same in the application's next release.

use crate::cause::text::is_unprintable;

const KEPT: usize = 6;
/// Of one package, if another follows. A library that is not known here must not take all the places.
const KEPT_OF_A_PACKAGE: usize = 2;
const NAME_CHARS: usize = 80;
const LINE_BYTES: usize = 2000;

#[derive(Default)]
struct Frame<'a> {
    function: &'a str,
    /// Empty if the trace names no directory, and only the function's package tells whose it is.
    path: &'a str,
    package: &'a str,
}

pub fn is_frame(line: &str) -> bool {
    let text = line.trim_start();
    (text.len() < line.len() && text.starts_with("at ") && !text.starts_with("at [")) || parse(line, "").is_some()
}

/// `lines` go from the innermost frame outward.
pub fn of_application<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (mut kept, mut before, mut php_path) = (Vec::<(&str, String)>::new(), "", None);
    for line in lines {
        let Some(mut frame) = parse(line, std::mem::replace(&mut before, line)) else { continue };
        // PHP prints each function with the file that called it, so its own file is in the line before.
        if line.starts_with('#') {
            let own = php_path.replace(frame.path);
            frame.path = own.unwrap_or(if frame.function.starts_with("App\\") { "app" } else { frame.path });
        }
        if is_library_path(frame.path) || is_library_package(frame.package) {
            continue;
        }
        let name = name(&frame);
        if name.is_empty() || kept.iter().any(|(_, known)| *known == name) {
            continue;
        }
        if let Some(&(last, _)) = kept.last().filter(|(last, _)| *last != frame.package) {
            let run = kept.iter().rev().take_while(|(package, _)| *package == last).count();
            kept.truncate(kept.len() - run.saturating_sub(KEPT_OF_A_PACKAGE));
        }
        kept.push((frame.package, name));
        if kept.len() == if frame.package.is_empty() { KEPT } else { 4 * KEPT } {
            break;
        }
    }
    kept.into_iter().take(KEPT).map(|(_, name)| name).collect()
}

/// Go and Rust print the function in the line `before`.
fn parse<'a>(line: &'a str, before: &'a str) -> Option<Frame<'a>> {
    let text = line.trim();
    if text.len() > LINE_BYTES {
        return None;
    }
    let located = |function, path| Some(Frame { function, path, package: "" });
    if let Some(rest) = text.strip_prefix("at ") {
        return after_at(rest.strip_prefix("async ").unwrap_or(rest), before);
    }
    // Python: `File "path", line 1, in function`.
    if let Some((path, rest)) = text.strip_prefix("File \"").and_then(|rest| rest.split_once("\", line ")) {
        return located(rest.split_once(", in ").map_or("", |(_, function)| function), path);
    }
    // PHP: `#0 path(1): function(arguments)`.
    if let Some((_, rest)) = text.strip_prefix('#').and_then(|it| it.split_once(' ')).filter(|it| is_number(it.0)) {
        let (place, call) = rest.split_once(": ").unwrap_or((rest, ""));
        return located(before_first(call, '('), before_first(place, '('));
    }
    parse_unmarked(text, line.starts_with([' ', '\t']), before)
}

fn parse_unmarked<'a>(text: &'a str, is_indented: bool, before: &'a str) -> Option<Frame<'a>> {
    // Elixir and Erlang: `(package 1.0) path:1: function/2`.
    let (package, text) = match text.strip_prefix('(').and_then(|rest| rest.split_once(") ")) {
        Some((package, rest)) => (before_first(package, ' '), rest),
        None => ("", text.strip_prefix("from ").unwrap_or(text)),
    };
    let (path, rest) = text.split_once(':').filter(|(path, _)| path.contains('.') && !path.contains(' '))?;
    let after_line =
        Some(rest.trim_start_matches(|digit: char| digit.is_ascii_digit())).filter(|it| it.len() < rest.len())?;
    // Ruby: ``path:1:in `function'``.
    if let Some(function) = after_line.strip_prefix(":in ") {
        let function = before_first(function.get(1..)?, '\'');
        return Some(Frame { function: function.rsplit(' ').next()?, path, package: "" });
    }
    if [".ex", ".exs", ".erl"].iter().any(|ending| path.ends_with(ending)) {
        let function = before_first(before_first(after_line.strip_prefix(": ")?, '(').rsplit(' ').next()?, '/');
        return Some(Frame { function, path, package });
    }
    // Go: `package.function(arguments)`, and then `path:1 +0x1d`.
    let function = before.trim().trim_start_matches("created by ");
    let function = function.strip_suffix(')').and_then(|call| call.rsplit_once('(')).map_or(function, |(name, _)| name);
    let function = before_first(function, ' ');
    // The standard library's packages have no host, and lie right under `src`.
    let is_standard = function.split_once('.').is_some_and(|(package, _)| {
        let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
        directory.strip_suffix(package).is_some_and(|root| root.ends_with("/src/") && root.contains("go"))
    });
    let package = if is_standard || function == "panic" || function.starts_with("runtime") { "std" } else { "" };
    (is_indented && path.ends_with(".go")).then(|| Frame { function: after_last(function, '/'), path, package })
}

fn after_at<'a>(text: &'a str, before: &'a str) -> Option<Frame<'a>> {
    if text.starts_with('[') {
        return None;
    }
    // JavaScript: `function (path:1:2)`.
    if let Some((function, place)) = text.split_once(" (").filter(|(function, _)| !function.contains('(')) {
        let function = before_first(function.trim_start_matches("new ").trim_start_matches("Object."), ' ');
        let path = if place.contains(':') { place } else { "node:native" };
        return Some(Frame { function, path, package: "" });
    }
    // The JVM and .NET: `package.Class.function(…)`.
    if let Some((function, _)) = text.split_once('(').filter(|(function, _)| !function.contains(' ')) {
        let function =
            function.split('/').find(|part| part.contains("$$Lambda")).map_or(after_last(function, '/'), |_| "java");
        let mut dots = function.match_indices('.').map(|(at, _)| at);
        let is_reversed_host = matches!(before_first(function, '.'), "com" | "org" | "io" | "net" | "software");
        let package = &function[..dots.nth(is_reversed_host.into()).unwrap_or(function.len())];
        // Proxies that frameworks generate in the application's packages.
        let is_generated = function.contains("$$") || function.contains("$Proxy");
        return Some(Frame { function, path: "", package: if is_generated { "java" } else { package } });
    }
    // `path:1:2`, of an unnamed JavaScript function or after Rust's `1: function`.
    let (path, line) = text.trim_end_matches([' ', '{']).rsplit_once(':')?;
    let function = before.trim().split_once(": ").filter(|(number, _)| is_number(number)).map_or("", |(_, name)| name);
    let function = function.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16).map_or(function, |(name, _)| name);
    is_number(line).then_some(Frame { function: function.trim_end_matches("::{{closure}}"), path, package: "" })
}

/// The last parts of the function's name, with its file if the name says nothing of where it is.
fn name(Frame { function, path, .. }: &Frame) -> String {
    let own = function.rmatch_indices(['.', '\\']).nth(1).map_or(*function, |(at, _)| &function[at + 1..]);
    let file = before_first(path.rsplit(['/', '\\']).next().unwrap_or_default(), ':');
    let whole = match own {
        "" if path.starts_with('{') => String::new(),
        "" => file.into(),
        _ if file.is_empty() || own.contains(['.', ':', '-', '#']) => own.into(),
        _ => format!("{file}:{own}"),
    };
    // Compilers number lambdas and state machines, and the numbers change with the code around them.
    let (mut name, mut is_counter) = (String::new(), false);
    for character in whole.chars().filter(|character| !is_unprintable(*character)).take(NAME_CHARS) {
        if !character.is_ascii_digit() {
            is_counter = matches!(character, '$' | '_' | '`' | '.' | '-' | '|');
        } else if is_counter || name.ends_with("func") || name.ends_with("DisplayClass") {
            continue;
        }
        name.push(character);
    }
    name
}

/// Where package managers and runtimes keep their code.
fn is_library_path(path: &str) -> bool {
    let is_theirs = |part: &str| {
        matches!(part, "node_modules" | "site-packages" | "dist-packages" | "vendor" | "gems" | "deps")
            || matches!(part, ".cargo" | "cargo" | "rustc" | ".rustup" | "ruby" | "jruby")
            || part.strip_prefix("python").is_some_and(|version| version.starts_with(char::is_numeric))
            // A Go module with its version.
            || part.contains("@v")
    };
    path.starts_with(['<', '[']) || path.starts_with("node:") || path.split(['/', '\\']).any(is_theirs)
}

/// The JVM, .NET and the BEAM print no directory, so their runtimes and the usual frameworks are known by name.
#[rustfmt::skip]
fn is_library_package(package: &str) -> bool {
    matches!(package,
        "std" | "java" | "javax" | "jakarta" | "jdk" | "sun" | "com.sun" | "kotlin" | "kotlinx" | "scala" | "clojure"
        | "groovy" | "akka" | "reactor" | "feign" | "okhttp3" | "okio" | "retrofit2" | "oracle" | "redis"
        | "org.springframework" | "org.apache" | "org.hibernate" | "org.postgresql" | "org.eclipse" | "org.jboss"
        | "org.glassfish" | "org.jooq" | "org.mybatis" | "org.mariadb" | "org.aspectj" | "org.codehaus" | "org.h2"
        | "com.fasterxml" | "com.google" | "com.zaxxer" | "com.mysql" | "com.microsoft" | "com.mongodb"
        | "com.rabbitmq" | "com.amazonaws" | "software.amazon" | "io.netty" | "io.grpc" | "io.micrometer"
        | "io.micronaut" | "io.quarkus" | "io.smallrye" | "io.vertx" | "io.lettuce" | "io.opentelemetry"
        | "System" | "Microsoft" | "Newtonsoft" | "Npgsql" | "MySql" | "MySqlConnector" | "Oracle" | "Dapper"
        | "MongoDB" | "StackExchange" | "Polly" | "Grpc" | "Amazon" | "Azure" | "AutoMapper" | "MediatR" | "Castle"
        | "FluentValidation" | "RabbitMQ" | "MassTransit" | "GreenPipes" | "NServiceBus" | "Rebus" | "Wolverine"
        | "EasyNetQ"
        | "elixir" | "stdlib" | "kernel" | "erts" | "ecto" | "ecto_sql" | "postgrex" | "db_connection" | "jason"
        | "broadway" | "broadway_rabbitmq" | "gen_stage" | "amqp" | "telemetry" | "req" | "finch" | "tesla"
    )
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn before_first(text: &str, mark: char) -> &str {
    text.split_once(mark).map_or(text, |(before, _)| before)
}

fn after_last(text: &str, mark: char) -> &str {
    text.rsplit_once(mark).map_or(text, |(_, after)| after)
}
