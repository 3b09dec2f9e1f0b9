//! What people type and save. Each kind of value has one reader, so that it means the same wherever it is given.

pub mod address;
pub mod definitions;
pub mod pem;
pub mod spelling;
pub mod text_file;
pub mod visitor;
