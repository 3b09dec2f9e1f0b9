//! Reading the configuration again, on SIGHUP.

use crate::config::{Flags, Places, Problems, RestartKeys, Role, Settings};
use crate::log;
use crate::process::Running;

/// What a process was started with.
#[derive(Clone)]
pub struct Reloader {
    role: Role,
    places: Places,
    flags: Flags,
    started: RestartKeys,
}

impl Reloader {
    /// Also returns the settings to start with.
    pub fn load(role: Role, places: &Places, flags: Flags) -> Result<(Self, Settings), Problems> {
        let settings = Settings::load(role, places, flags.clone())?;
        let places = Places { config: settings.file.clone(), ..places.clone() };
        Ok((Self { role, places, flags, started: settings.restart_keys.clone() }, settings))
    }

    /// A wrong configuration changes nothing.
    pub async fn reload(&mut self, running: &Running) {
        let this = self.clone();
        // The panic hook has reported a failure of the thread.
        let Ok(read) = tokio::task::spawn_blocking(move || this.read()).await else { return };
        let settings = match read {
            Ok(settings) => settings,
            Err(problems) => {
                let outcome = "the configuration is wrong and was not reloaded, so the earlier one stays in use";
                return running.desk.report_configuration(Some(format!("{outcome}: {}", problems.in_one_line())));
            }
        };
        let Settings { file, desk, mut alerts, log_level, warnings, restart_keys, .. } = settings;
        log::set_level(log_level);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        alerts.public_url = alerts.public_url.or_else(|| running.default_public_url.clone());
        running.desk.reload(desk, alerts).await;

        let changed = restart_keys.changed_since(&self.started).join(", ");
        let advice = format!("restart Restante to apply the change to {changed}; all else was reloaded");
        running.desk.report_configuration((!changed.is_empty()).then_some(advice));
        match &file {
            Some(file) => tracing::info!("reloaded the configuration from {}", file.display()),
            None => tracing::info!("there is no configuration file to reload"),
        }
        // From now on, a file that is missing is a mistake, and no return to the defaults.
        self.places.config = file;
    }

    fn read(self) -> Result<Settings, Problems> {
        // A pipe would now be empty, which is a valid configuration.
        if let Some(file) = self.places.config.as_ref().filter(|file| file.metadata().is_ok_and(|it| !it.is_file())) {
            return Err(Problems::one(format!("cannot read {} again: it is not a regular file", file.display())));
        }
        Settings::load(self.role, &self.places, self.flags)
    }
}
