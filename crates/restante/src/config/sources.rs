//! Finds a key's value in the environment or the file. A key exists by being asked for; what is left over is a mistake.
//!
//! Inside [`Sources::each`] and [`Sources::table`], keys are named from that table. Those in a list of tables have
//! no variables.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use restante_input::text_file;

use super::file::{ConfigFile, Entry, Value, name_of, table_of, without_indexes};
use super::known::Known;
use super::problems::{Problem, Problems};
use super::variables::Variables;
use crate::values;

const DEFAULT_FILE: &str = "restante.toml";

/// In rising precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    File,
    Variable,
}

#[derive(Default)]
pub struct Sources {
    file: Option<ConfigFile>,
    variables: Variables,
    /// The table that is being read, with a dot at its end, or nothing.
    scope: String,
    known: Known,
    secret_keys: HashSet<String>,
    /// They are rendered last, when it is known which lines are safe to show.
    file_problems: Vec<FileProblem>,
    /// Reported only when nothing else is wrong, since a key that is mistyped also seems to be missing.
    objections: Vec<FileProblem>,
    variable_problems: Vec<Problem>,
}

struct FileProblem {
    span: Range<usize>,
    title: String,
    advice: String,
}

impl Sources {
    pub fn open(named_file: Option<PathBuf>) -> Result<Self, Problems> {
        let variables = Variables::read();
        let path = named_file.or_else(|| variables.file());
        let path = path.or_else(|| Path::new(DEFAULT_FILE).symlink_metadata().is_ok().then(|| DEFAULT_FILE.into()));
        let read = |path: PathBuf| {
            ConfigFile::read(&path).map_err(|error| Problems::one(format!("cannot read {}: {error}", path.display())))
        };
        Ok(Self { file: path.map(read).transpose()?, variables, ..Self::default() })
    }

    pub fn forget_variables(&mut self) {
        self.variables = Variables::default();
    }

    pub fn file_path(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|file| file.path.clone())
    }

    /// A bad value is reported by [`Self::finish`], even one that is overridden.
    pub fn get<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let key = self.ask(key);
        self.parse_variable(&key, &parse).or(self.parse_entry(&key, &parse))
    }

    /// Like [`Self::get`], for text that no error may show.
    pub fn secret<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.mark_secret(key);
        self.get(key, parse)
    }

    /// Like [`Self::secret`], or what is in the file that `KEY_file` names.
    pub fn secret_or_file<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let file_key = format!("{key}_file");
        let written = self.secret(key, &parse);
        let Some(path) = self.path(&file_key) else { return written };
        let value = match self.origin(key).cmp(&self.origin(&file_key)) {
            Ordering::Greater => return written,
            Ordering::Equal => Err(format!("set this or `{key}`, not both")),
            Ordering::Less => {
                let value =
                    text_file::read(&path).map_err(|error| error.to_string()).and_then(|text| parse(text.trim()));
                value.map_err(|why| format!("cannot use {}: {why}", path.display()))
            }
        };
        let report = if self.origin(&file_key) == Some(Origin::Variable) { Self::reject } else { Self::object };
        value.map_err(|advice| report(self, &file_key, &advice)).ok()
    }

    /// Call it before the key is read.
    pub fn mark_secret(&mut self, key: &str) {
        self.secret_keys.insert(without_indexes(&self.full(key)));
    }

    /// Like [`Self::get`], for a key that its table must have.
    pub fn require<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        if self.origin(key).is_none() {
            self.object(key, &format!("also set `{key}`"));
        }
        self.get(key, parse)
    }

    /// One value or a list of them. A variable separates them with commas.
    pub fn list<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        let key = self.ask(key);
        let in_variable = self.parse_variable(&key, |text| text.split(',').map(|item| parse(item.trim())).collect());
        let in_file = match self.entry(&key).map(|entry| &entry.value) {
            Some(&Value::List(length)) => {
                Some((0..length).filter_map(|index| self.parse_entry(&format!("{key}[{index}]"), &parse)).collect())
            }
            _ => self.parse_entry(&key, &parse).map(|value| vec![value]),
        };
        in_variable.or(in_file)
    }

    /// A table whose keys are the user's own, such as the names of headers. `None` unless the key holds a table.
    pub fn pairs<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<(String, T)>> {
        let table = self.ask(key);
        self.entry(&table).filter(|entry| matches!(entry.value, Value::Table))?;
        let inside = self.file.as_ref()?.entries.iter().filter(|entry| table_of(&entry.key) == table);
        let inside: Vec<_> = inside.filter(|entry| !entry.key.ends_with(']')).collect();
        let inside: Vec<_> = inside.iter().map(|entry| (entry.key.clone(), entry.name.clone())).collect();
        Some(inside.into_iter().filter_map(|(key, name)| Some((name, self.parse_entry(&key, &parse)?))).collect())
    }

    /// Reads `key = { ... }` or `[section.key]`, if it is there.
    pub fn table<T>(&mut self, key: &str, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let key = self.ask(key);
        let is_there = self.expect_table(&key);
        Some(self.within(&key, read)).filter(|_| is_there)
    }

    /// Reads each `[[key]]`, in the order of the file. `read` runs once more, on an empty table, to name its keys.
    pub fn each<T>(&mut self, key: &str, mut read: impl FnMut(&mut Self) -> Option<T>) -> Vec<T> {
        let key = self.ask(key);
        let length = match self.entry(&key).map(|entry| (&entry.value, entry.key_span.clone())) {
            None => 0,
            Some((&Value::List(length), _)) => length,
            Some((_, span)) => {
                let advice = format!("write [[{key}]], with double brackets, above each one");
                self.file_problems.push(FileProblem { span, title: format!("`{key}` is a list of tables"), advice });
                0
            }
        };
        let mut tables = Vec::new();
        for item in (0..=length).map(|index| format!("{key}[{index}]")) {
            let is_there = self.expect_table(&item);
            tables.extend(self.within(&item, &mut read).filter(|_| is_there));
        }
        tables
    }

    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        let path = self.get(key, |text| if text.is_empty() { Err("write a path".into()) } else { Ok(text.into()) })?;
        Some(self.anchor(key, path))
    }

    /// A relative path in the file starts at the file's directory.
    pub fn anchor(&self, key: &str, path: PathBuf) -> PathBuf {
        let file = self.file.as_ref().filter(|_| self.origin(key) == Some(Origin::File));
        file.and_then(|file| file.path.parent()).unwrap_or(Path::new("")).join(values::with_home(path))
    }

    pub fn origin(&self, key: &str) -> Option<Origin> {
        let key = self.full(key);
        self.variables.of(&key).map(|_| Origin::Variable).or(self.entry(&key).map(|_| Origin::File))
    }

    /// A single value as it is written, unless a variable overrides it.
    pub fn text_in_file(&self, key: &str) -> Option<&str> {
        match &self.entry(key).filter(|_| self.origin(key) == Some(Origin::File))?.value {
            Value::Text(text) | Value::Unquoted(text) => Some(text),
            Value::List(_) | Value::Table => None,
        }
    }

    /// Those that have been asked for and have a value.
    pub fn keys_that_are_set(&self) -> impl Iterator<Item = &str> {
        self.known.keys().filter(|key| self.origin(key).is_some())
    }

    /// Has [`Self::finish`] refuse a key that does not go with the others in its table, or the table if it lacks the key.
    pub fn object(&mut self, key: &str, advice: &str) {
        let key = self.full(key);
        let (entry, title) = match self.entry(&key) {
            Some(entry) => (Some(entry), format!("`{}` cannot be used as it is", without_indexes(&key))),
            None => (self.entry(table_of(&key)), format!("this `{}` is not complete", without_indexes(table_of(&key)))),
        };
        if let Some(span) = entry.map(|entry| entry.key_span.clone()) {
            self.objections.push(FileProblem { span, title, advice: advice.into() });
        }
    }

    /// For a value that could be read, and then proved unusable.
    pub fn reject(&mut self, key: &str, advice: &str) {
        let key = self.full(key);
        if let Some((name, _)) = self.variables.of(&key) {
            self.variable_problems.push(Problem::new(format!("invalid value in {name}: {advice}")));
        } else if let Some(span) = self.entry(&key).map(|entry| entry.value_span.clone()) {
            self.file_problems.push(FileProblem {
                span,
                title: format!("invalid value for `{key}`"),
                advice: advice.into(),
            });
        }
    }

    /// For a key that does not go with the others. Points at where it was set.
    pub fn refuse(&self, key: &str, advice: &str) -> Problems {
        let entry = self.file.as_ref().and_then(|file| Some((file, file.entry(key)?)));
        match (self.variables.of(key), entry) {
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
            if in_file.is_empty() {
                in_file.append(&mut self.objections);
            }
            in_file.sort_by_key(|problem| problem.span.start);
            problems.extend(in_file.iter().map(|problem| self.render(file, problem)));
        }
        problems.append(&mut self.variable_problems);
        if problems.is_empty() { Ok(self.variables.strays(&self.known)) } else { Err(Problems(problems)) }
    }

    /// Whether the file could be parsed, for a reader of one key, who cannot call [`Self::finish`].
    pub fn check_syntax(&self) -> Result<(), Problems> {
        let broken = self.file.as_ref().filter(|file| file.syntax_error.is_some());
        broken.map_or(Ok(()), |file| Err(Problems(self.strays(file).iter().map(|at| self.render(file, at)).collect())))
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.scope)
    }

    fn ask(&mut self, key: &str) -> String {
        let key = self.full(key);
        self.known.add(&key);
        key
    }

    fn within<T>(&mut self, table: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scope, format!("{table}."));
        let outcome = read(self);
        self.scope = outer;
        outcome
    }

    /// Whether there is a table at `key`. Anything else there is a mistake.
    fn expect_table(&mut self, key: &str) -> bool {
        let Some(entry) = self.entry(key) else { return false };
        let is_table = matches!(entry.value, Value::Table);
        if !is_table {
            let (span, title) = (entry.value_span.clone(), format!("invalid value for `{}`", without_indexes(key)));
            self.file_problems.push(FileProblem { span, title, advice: "write a table: { key = value, ... }".into() });
        }
        is_table
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.file.as_ref()?.entry(key)
    }

    fn is_secret(&self, key: &str) -> bool {
        let key = without_indexes(key);
        self.secret_keys.contains(&key) || self.secret_keys.contains(table_of(&key))
    }

    fn parse_variable<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let (name, value) = self.variables.of(key).map(|(name, value)| (name.clone(), value))?;
        let parsed = value.to_str().ok_or_else(|| "it is not UTF-8".into()).and_then(parse);
        parsed
            .map_err(|advice| self.variable_problems.push(Problem::new(format!("invalid value in {name}: {advice}"))))
            .ok()
    }

    fn parse_entry<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let entry = self.entry(key)?;
        let parsed = match &entry.value {
            Value::Text(text) => parse(text),
            // TOML may spell it differently than it was typed.
            Value::Unquoted(_) if self.is_secret(key) => Err("put it in quotes".into()),
            Value::Unquoted(text) => parse(text),
            Value::List(_) | Value::Table => Err("write a single value".into()),
        };
        let (span, title) = (entry.value_span.clone(), format!("invalid value for `{}`", without_indexes(key)));
        parsed.map_err(|advice| self.file_problems.push(FileProblem { span, title, advice })).ok()
    }

    fn strays(&self, file: &ConfigFile) -> Vec<FileProblem> {
        if let Some((span, advice)) = file.syntax_error.clone() {
            return vec![FileProblem { span, title: "this is not valid TOML".into(), advice }];
        }
        let problems = file.entries.iter().filter_map(|entry| {
            let (title, advice) = self.known.judge(entry)?;
            Some(FileProblem { span: entry.key_span.clone(), title, advice })
        });
        problems.collect()
    }

    fn render(&self, file: &ConfigFile, problem: &FileProblem) -> Problem {
        // By name, so that a key in the wrong section is shown too.
        let is_public = |written: &str| {
            let is_namesake = |key: &str| name_of(key) == name_of(written);
            let is_known = self.known.keys().any(is_namesake);
            is_known && !self.is_secret(written) && !self.secret_keys.iter().any(|key| is_namesake(key))
        };
        file.point_at(problem.span.clone(), &problem.title, &problem.advice, is_public)
    }
}
