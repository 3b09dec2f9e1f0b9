//! `[doctor]`.

use restante_analysis::doctor::Silence;
use restante_desk::Settings;

use super::{Flags, Places, Problems, Role, Sources, desk};

const SILENCE: &str = "doctor.silence";

pub fn read(sources: &mut Sources) -> Vec<Silence> {
    sources.list(SILENCE, str::parse).unwrap_or_default()
}

/// For `doctor --definitions`, which uses only the watches and the silenced checks. It runs where the certificates and
/// passwords that the file names are not, so nothing else in it is checked.
pub fn without_a_broker(places: &Places) -> Result<Settings, Problems> {
    let mut sources = Sources::open(places.config.clone())?;
    sources.check_syntax()?;
    for text in sources.list(SILENCE, |text| Ok(text.to_owned())).unwrap_or_default() {
        text.parse::<Silence>().map_err(|advice| sources.refuse(SILENCE, &advice))?;
    }
    Ok(desk::read(&mut sources, &Flags::default(), Role::Either, None).0)
}
