//! Piping one body through a command of the user's.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use restante_analysis::body::MAX_BYTES;
use restante_input::text_file;

/// The inner error is why this letter is skipped. The command's standard error is the user's.
pub fn pipe(command: &str, body: &[u8]) -> anyhow::Result<Result<Vec<u8>, String>> {
    let shell = Command::new("/bin/sh").args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut shell = shell.context("cannot start /bin/sh")?;
    let (mut input, output) = shell.stdin.take().zip(shell.stdout.take()).context("cannot reach the command")?;
    let (printed, status) = std::thread::scope(|scope| {
        // A command need not read its input.
        scope.spawn(move || _ = input.write_all(body));
        (text_file::read_at_most(output, MAX_BYTES as u64), shell.wait())
    });
    let status = status?;
    ensure!(!matches!(status.code(), Some(126 | 127)), "the shell could not run the command of --through");
    Ok(match printed {
        Err(error) => Err(format!("what the command printed cannot be used: {error}")),
        Ok(_) if !status.success() => Err(format!("the command failed ({status})")),
        Ok(new) if new.trim_ascii().is_empty() => Err("the command printed nothing".into()),
        Ok(mut new) => {
            // Most commands end the last line, which the sender had not.
            new.pop_if(|last| *last == b'\n' && !body.ends_with(b"\n") && str::from_utf8(body).is_ok());
            Ok(new)
        }
    })
}
