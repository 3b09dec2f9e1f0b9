//! The file that a flag names, where `-` is standard input.

use std::fs::File;
use std::io;
use std::path::Path;

use restante_input::text_file::read_at_most;

pub fn read(file: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if file == "-" { read_at_most(io::stdin(), limit) } else { read_at_most(File::open(file)?, limit) }
}
