//! Finds a key's value in the environment or the file. A key exists by being asked for; what is left over is a mistake.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::file::{ConfigFile, Value, name_of};
use super::spelling;

const DEFAULT_FILE: &str = "restante.toml";
const PREFIX: &str = "RESTANTE_";
const FILE_VARIABLE: &str = "RESTANTE_CONFIG";
/// Named after the flags. The regular name wins.
const SHORT_VARIABLES: [(&str, &str); 5] = [
    ("data.directory", "RESTANTE_DATA"),
    ("amqp.listen", "RESTANTE_AMQP"),
    ("http.listen", "RESTANTE_HTTP"),
    ("amqp.tls_listen", "RESTANTE_AMQPS"),
    ("http.tls_listen", "RESTANTE_HTTPS"),
];
const OTHER_VARIABLES: [&str; 3] = [FILE_VARIABLE, "RESTANTE_URL", "RESTANTE_BIN"];
/// Kubernetes sets these for a service named `restante`.
const FOREIGN_PREFIXES: [&str; 2] = ["RESTANTE_PORT_", "RESTANTE_SERVICE_"];

/// All that is wrong with a configuration, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n\n"))]
pub struct Problems(Vec<String>);

impl Problems {
    pub fn one(problem: impl Display) -> Self {
        Self(vec![format!("error: {problem}")])
    }
}

/// In rising precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    File,
    Variable,
}

#[derive(Default)]
pub struct Sources {
    file: Option<ConfigFile>,
    variables: BTreeMap<String, OsString>,
    keys: Vec<String>,
    secret_keys: Vec<String>,
    /// They are rendered last, when it is known which lines are safe to show.
    file_problems: Vec<FileProblem>,
    variable_problems: Vec<String>,
}

struct FileProblem {
    span: Range<usize>,
    title: String,
    advice: String,
}

impl Sources {
    pub fn open(named_file: Option<PathBuf>) -> Result<Self, Problems> {
        // An empty variable is what a template leaves for one that was not given.
        let variables: BTreeMap<_, _> = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value))
            .filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty())
            .collect();
        let path = named_file.or_else(|| variables.get(FILE_VARIABLE).map(PathBuf::from));
        let path = path.or_else(|| Path::new(DEFAULT_FILE).symlink_metadata().is_ok().then(|| DEFAULT_FILE.into()));
        let read = |path: PathBuf| {
            ConfigFile::read(&path).map_err(|error| Problems::one(format!("cannot read {}: {error}", path.display())))
        };
        Ok(Self { file: path.map(read).transpose()?, variables, ..Self::default() })
    }

    pub fn file_path(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|file| file.path.clone())
    }

    /// A bad value is reported by [`Self::finish`], even one that is overridden.
    pub fn get<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.keys.push(key.into());
        self.parse_variable(key, &parse).or(self.parse_entry(key, &parse))
    }

    /// Like [`Self::get`], for text that no error may show.
    pub fn secret<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.secret_keys.push(key.into());
        self.get(key, parse)
    }

    /// A relative path in the file starts at the file's directory.
    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        let path = self.get(key, |text| if text.is_empty() { Err("write a path".into()) } else { Ok(text.into()) })?;
        match &self.file {
            Some(file) if self.origin(key) == Some(Origin::File) => Some(file.path.parent()?.join(path)),
            _ => Some(path),
        }
    }

    pub fn origin(&self, key: &str) -> Option<Origin> {
        let in_file = self.file.as_ref().and_then(|file| file.entry(key)).map(|_| Origin::File);
        self.variable(key).map(|_| Origin::Variable).or(in_file)
    }

    /// For a key that does not go with the others. Points at where it was set.
    pub fn refuse(&self, key: &str, advice: &str) -> Problems {
        let entry = self.file.as_ref().and_then(|file| Some((file, file.entry(key)?)));
        match (self.variable(key), entry) {
            (Some((name, _)), _) => Problems::one(format!("{name}: {advice}")),
            (None, Some((file, entry))) => {
                let (span, title) = (entry.key_span.clone(), format!("`{key}` cannot be used as it is"));
                Problems(vec![self.render(file, &FileProblem { span, title, advice: advice.into() })])
            }
            (None, None) => Problems::one(format!("{key}: {advice}")),
        }
    }

    /// Call it once every key has been asked for. Returns the warnings.
    pub fn finish(&mut self) -> Result<Vec<String>, Problems> {
        let mut in_file = std::mem::take(&mut self.file_problems);
        let mut problems = Vec::new();
        if let Some(file) = &self.file {
            in_file.extend(self.strays(file));
            in_file.sort_by_key(|problem| problem.span.start);
            problems.extend(in_file.iter().map(|problem| self.render(file, problem)));
        }
        problems.append(&mut self.variable_problems);
        if problems.is_empty() { Ok(self.stray_variables()) } else { Err(Problems(problems)) }
    }

    fn variable(&self, key: &str) -> Option<(&String, &OsString)> {
        variable_names(key).find_map(|name| self.variables.get_key_value(&name))
    }

    fn parse_variable<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let (name, value) = self.variable(key).map(|(name, value)| (name.clone(), value))?;
        let parsed = value.to_str().ok_or_else(|| "it is not UTF-8".into()).and_then(parse);
        parsed.map_err(|advice| self.variable_problems.push(format!("error: invalid value in {name}: {advice}"))).ok()
    }

    fn parse_entry<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let entry = self.file.as_ref()?.entry(key)?;
        let parsed = match &entry.value {
            Value::Text(text) => parse(text),
            // TOML may spell it differently than it was typed.
            Value::Unquoted(_) if self.secret_keys.iter().any(|secret| secret == key) => Err("put it in quotes".into()),
            Value::Unquoted(text) => parse(text),
            Value::List | Value::Section => Err("write a single value".into()),
        };
        let (span, title) = (entry.value_span.clone(), format!("invalid value for `{key}`"));
        parsed.map_err(|advice| self.file_problems.push(FileProblem { span, title, advice })).ok()
    }

    fn strays(&self, file: &ConfigFile) -> Vec<FileProblem> {
        if let Some((span, advice)) = file.syntax_error.clone() {
            return vec![FileProblem { span, title: "this is not valid TOML".into(), advice }];
        }
        let unknown = file.entries.iter().filter(|entry| !self.keys.contains(&entry.key));
        let problems = unknown.filter_map(|entry| {
            let (title, advice) = spelling::unknown_key(entry, &self.keys)?;
            Some(FileProblem { span: entry.key_span.clone(), title, advice })
        });
        problems.collect()
    }

    fn stray_variables(&self) -> Vec<String> {
        let known = self.keys.iter().flat_map(|key| variable_names(key));
        let known: Vec<String> = known.chain(OTHER_VARIABLES.map(String::from)).collect();
        let is_foreign = |name: &str| FOREIGN_PREFIXES.iter().any(|prefix| format!("{name}_").starts_with(prefix));
        let strays = self.variables.keys().filter(|name| !known.contains(name) && !is_foreign(name));
        let warning = |name: &String| {
            let nearest = spelling::nearest(&name[PREFIX.len()..], known.iter().map(|known| &known[PREFIX.len()..]));
            format!("{} is not a setting and is ignored; the nearest is {PREFIX}{nearest}", name.escape_debug())
        };
        strays.map(warning).collect()
    }

    fn render(&self, file: &ConfigFile, problem: &FileProblem) -> String {
        let mut public = self.keys.iter().filter(|key| !self.secret_keys.contains(key));
        let is_public = |written: &str| public.any(|key| name_of(key) == name_of(written));
        file.point_at(problem.span.clone(), &problem.title, &problem.advice, is_public)
    }
}

/// `broker.keep_unrouted` is `RESTANTE_BROKER_KEEP_UNROUTED`.
fn variable_names(key: &str) -> impl Iterator<Item = String> {
    let short = SHORT_VARIABLES.iter().filter(move |(long, _)| *long == key).map(|(_, name)| name.to_string());
    std::iter::once(format!("{PREFIX}{}", key.to_uppercase().replace('.', "_"))).chain(short)
}
