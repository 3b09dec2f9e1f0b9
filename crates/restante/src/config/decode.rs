//! `[decode]` and `[[link]]`.

use std::fs::File;
use std::path::{Path, PathBuf};

use protox::file::{ChainFileResolver, FileResolver, GoogleFileResolver};
use protox::prost_reflect::DescriptorPool;
use restante_analysis::body::Decoding;
use restante_analysis::field::LinkTemplate;
use restante_desk::Glob;
use restante_input::text_file;

use super::Sources;
use super::sources::Origin;
use crate::values;

const SET_EXTENSIONS: [&str; 6] = ["binpb", "desc", "dsc", "fds", "pb", "protoset"];
const SET_BYTES: u64 = 64 << 20;
/// It also ends a loop of symbolic links.
const DIRECTORY_DEPTH: usize = 16;

pub fn read(sources: &mut Sources) -> Decoding {
    const KEY: &str = "decode.protobuf";
    const TYPES: &str = "decode.types";
    let path = |text: &str| if text.is_empty() { Err("write a path".into()) } else { Ok(PathBuf::from(text)) };
    let paths = sources.list(KEY, path).unwrap_or_default();
    let paths = Vec::from_iter(paths.into_iter().map(|path| sources.anchor(KEY, path)));
    let schemas = if paths.is_empty() { Ok(DescriptorPool::new()) } else { load(&paths) };
    if let Err(problem) = &schemas {
        sources.reject(KEY, problem);
    }
    let (is_loaded, decoding) = (schemas.is_ok(), Decoding { schemas: schemas.unwrap_or_default(), types: Vec::new() });
    let find = |name: &str| match decoding.message_type(name) {
        None if is_loaded => Err("no file of `protobuf` has this type; write its full name, such as shop.Order".into()),
        found => Ok(found),
    };
    let pair = |text: &str| {
        let (queue, name) = text.split_once('=').ok_or("write a table: { \"orders\" = \"shop.Order\" }")?;
        Ok((queue.trim().to_owned(), find(name)?))
    };
    let is_in_file = sources.origin(TYPES) != Some(Origin::Variable);
    let types = is_in_file.then(|| sources.pairs(TYPES, find)).flatten().or_else(|| sources.list(TYPES, pair));
    let mut types =
        Vec::from_iter(types.into_iter().flatten().filter_map(|(queue, found)| Some((Glob::new(queue), found?))));
    // A table has no order, so the more exact name comes first.
    types.sort_by_key(|(queue, _)| (queue.literal().is_none(), std::cmp::Reverse(queue.as_str().len())));
    Decoding { types, ..decoding }
}

pub fn links(sources: &mut Sources) -> Vec<LinkTemplate> {
    sources.each("link", |table| {
        let name = table.require("name", values::name).unwrap_or_default();
        table.require("url", |url| LinkTemplate::new(name.clone(), url.trim()))
    })
}

/// Imports are looked for in each directory that is named, and beside each file that is named.
fn load(paths: &[PathBuf]) -> Result<DescriptorPool, String> {
    let (mut pool, mut files, mut roots) = (DescriptorPool::global(), Vec::new(), Vec::new());
    for path in paths {
        let before = files.len();
        find_files(path, 0, &mut files).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if files.len() == before {
            return Err(format!("{} has no .proto file and no descriptor set", path.display()));
        }
        roots.extend(if path.is_dir() { Some(path.clone()) } else { path.parent().map(Into::into) });
    }
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    roots.iter().for_each(|root| resolver.add(Directory(root.clone())));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    for file in &files {
        let name = roots.iter().find_map(|root| file.strip_prefix(root).ok()).unwrap_or(file);
        if !has_extension(file, &["proto"]) {
            let bytes = File::open(file).and_then(|file| text_file::read_at_most(file, SET_BYTES));
            let bytes = bytes.map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            let invalid =
                |error| format!("{} is neither named .proto nor a whole descriptor set: {error}", file.display());
            pool.decode_file_descriptor_set(&bytes[..]).map_err(invalid)?;
        } else if let Some(other) =
            roots.iter().map(|root| root.join(name)).find(|it| it.is_file()).filter(|it| it != file)
        {
            return Err(format!("{} hides {}; name a directory that holds both", other.display(), file.display()));
        } else {
            // The debug form has the file and the line.
            compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
        }
    }
    let compiled = compiler.include_imports(true).file_descriptor_set();
    pool.add_file_descriptor_set(compiled).map_err(|error| error.to_string())?;
    Ok(pool)
}

fn find_files(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        let is_wanted = depth == 0 || has_extension(path, &["proto"]) || has_extension(path, &SET_EXTENSIONS);
        return if is_wanted { path.metadata().map(|_| files.push(path.into())) } else { Ok(()) };
    }
    let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    // Kubernetes keeps a second copy of a mounted directory under a hidden name.
    entries.retain(|path| {
        depth < DIRECTORY_DEPTH && !path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    });
    entries.sort();
    entries.iter().try_for_each(|entry| find_files(entry, depth + 1, files))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

/// Unlike protox's own, it reads text as any editor saves it.
struct Directory(PathBuf);

impl FileResolver for Directory {
    fn open_file(&self, name: &str) -> Result<protox::file::File, protox::Error> {
        match text_file::read(&self.0.join(name)) {
            Ok(text) => protox::file::File::from_source(name, &text),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(protox::Error::file_not_found(name)),
            Err(error) => Err(protox::Error::new(format!("cannot read {name}: {error}"))),
        }
    }
}
