//! The names of `protect`'s policies, which are its only record: `restante.protect:GLOB`, and for the copy of a policy
//! `restante.protect:GLOB:POLICY`. Where one takes several patterns, the further ones have `GLOB%%CHECKSUM`. Later
//! releases must go on reading them.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str};

const PREFIX: &str = "restante.protect:";
/// No escaped glob has this.
const PART: &str = "%%";
const NAME_BYTES: usize = 255;
/// With its escapes. It leaves room for the rest of a name.
const GLOB_BYTES: usize = 200;
const ESCAPED: &AsciiSet = &CONTROLS.add(b':').add(b'%');

/// `None` if the glob is too long.
pub fn base_name(glob: &str) -> Option<String> {
    let escape = |character: char| match character.is_ascii() {
        true => percent_encoding::percent_encode(&[character as u8], ESCAPED).to_string(),
        false => character.into(),
    };
    let escaped: String = glob.chars().map(escape).collect();
    (escaped.len() <= GLOB_BYTES).then(|| format!("{PREFIX}{escaped}"))
}

/// A changed part gets a new name, so that it can be set while the old one still covers its queues.
pub fn part_name(base: &str, scope: &str) -> String {
    format!("{base}{PART}{:08x}", crc32fast::hash(scope.as_bytes()))
}

/// A name that would be too long ends in a checksum of the whole.
pub fn policy_name(prefix: &str, subject: &str) -> String {
    let name = format!("{prefix}{subject}");
    if name.len() <= NAME_BYTES {
        return name;
    }
    format!("{}~{:08x}", &name[..name.floor_char_boundary(NAME_BYTES - 9)], crc32fast::hash(name.as_bytes()))
}

/// The glob that `protect` made this policy for, if it did.
pub fn glob_of(policy: &str) -> Option<String> {
    let escaped = policy.strip_prefix(PREFIX)?.split(':').next()?.split(PART).next()?;
    Some(percent_decode_str(escaped).decode_utf8_lossy().into())
}

/// The policy that this one is a copy of.
pub fn original_of(policy: &str) -> Option<&str> {
    Some(policy.strip_prefix(PREFIX)?.split_once(':')?.1)
}

/// Those whose protection is complete. Its last policy is set last, and removed first.
pub fn globs_in_force<'a>(policies: impl IntoIterator<Item = &'a crate::topology::ListedPolicy>) -> Vec<String> {
    policies
        .into_iter()
        .filter(|policy| original_of(&policy.name).is_none() && !policy.name.contains(PART))
        .filter_map(|policy| glob_of(&policy.name))
        .collect()
}
