//! Signs of life on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It goes from the screen when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn bar(doing: &str, total: u64) -> Self {
        Self::start(ProgressBar::new(total), doing, "{msg} [{wide_bar}] {human_pos}/{human_len}, {eta} left")
    }

    /// For work whose end is not known.
    pub fn spinner(doing: &str) -> Self {
        Self::start(ProgressBar::new_spinner(), doing, "{msg} {spinner} {elapsed}")
    }

    pub fn is_shown(&self) -> bool {
        !self.0.is_hidden()
    }

    pub fn set(&self, done: u64) {
        self.0.set_position(done);
    }

    pub fn describe(&self, doing: &str) {
        self.0.set_message(doing.to_owned());
    }

    /// Takes it off the screen while `print` runs.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.0.suspend(print);
    }

    fn start(bar: ProgressBar, doing: &str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is a constant").progress_chars("=> ");
        let bar = bar.with_style(style).with_message(doing.to_owned()).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self(bar)
    }
}
