//! Turns events into a live display, plain lines, JSON and log files.

mod board;
mod failure;
mod hosts;
mod human;
mod lines;
mod log;
mod log_folder;
mod plan;
mod prompt;
mod repeats;
mod screen;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod throttle;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

pub(crate) use hosts::list as host_list;
use human::Human;
use log::Log;
use screen::Screen;
use secrecy::SecretString;
use serde::Serialize;
pub use text::{count, table};
use throttle::Throttle;

use crate::event::{Event, Sink};
use crate::local::held;

const FRAME: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub json: bool,
    /// -1 is quiet, and 1 verbose.
    pub verbosity: i8,
    /// The cluster folder's `logs/`, or `None` to keep no log.
    pub logs: Option<PathBuf>,
}

pub struct Ui {
    options: Options,
    interactive: bool,
    state: Mutex<State>,
    /// Apart from `state`, so that hosts go on working while the user thinks.
    prompting: Mutex<()>,
}

struct State {
    screen: Screen,
    human: Human,
    log: Log,
    throttle: Throttle,
}

impl Ui {
    pub fn new(options: Options) -> Arc<Ui> {
        let terminal = io::stderr().is_terminal();
        let live = terminal && !console::is_dumb() && !options.json && options.verbosity >= 0;
        let interactive = terminal && io::stdin().is_terminal();
        let ui = Arc::new(Ui::on(Screen::standard(), options, live, interactive));
        if live {
            let ui = Arc::downgrade(&ui);
            thread::spawn(move || {
                while ui.upgrade().map(|ui| ui.draw()).is_some() {
                    thread::sleep(FRAME);
                }
            });
        }
        ui
    }

    fn on(screen: Screen, options: Options, live: bool, interactive: bool) -> Ui {
        let state = State {
            screen,
            // Beside JSON, a person still sees errors and warnings on stderr.
            human: Human::new(if options.json { -1 } else { options.verbosity }, live),
            log: Log::new(options.logs.clone()),
            throttle: Throttle::default(),
        };
        Ui {
            options,
            interactive,
            state: Mutex::new(state),
            prompting: Mutex::new(()),
        }
    }

    /// Whether stdin and stderr are terminals.
    pub fn interactive(&self) -> bool {
        self.interactive
    }

    /// Blocks until the user answers; anything but yes is no. `None` if there is no terminal.
    pub fn confirm(&self, question: &str) -> Option<bool> {
        self.flush();
        self.ask(|| Some(prompt::confirm(question)))
    }

    /// Blocks while the user types, without echo. `None` if there is no terminal or no answer.
    pub fn secret(&self, prompt: &str) -> Option<SecretString> {
        self.ask(|| prompt::secret(prompt))
    }

    /// Prints to stdout, ending the last line if `text` does not.
    pub fn data(&self, text: &str) {
        self.flush();
        self.state().screen.data(text);
    }

    /// Prints one line of JSON to stdout.
    pub fn json(&self, value: &impl Serialize) {
        self.state().screen.json(value);
    }

    /// Whether something meant for stdout was lost, as on a full disk. A closed pipe is no loss.
    pub fn lost_output(&self) -> bool {
        self.state().screen.lost_output()
    }

    fn flush(&self) {
        let State { screen, human, .. } = &mut *self.state();
        human.flush(screen);
    }

    fn ask<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        if !self.interactive {
            return None;
        }
        let _turn = held(&self.prompting);
        self.state().screen.hold();
        let answer = read();
        self.state().screen.release();
        answer
    }

    fn draw(&self) {
        let State { screen, human, .. } = &mut *self.state();
        screen.draw(|size| human.frame(size));
    }

    fn print_json(&self, screen: &mut Screen, event: &Event) {
        let detail = matches!(event, Event::Command { .. } | Event::Output { .. });
        if self.options.json && (!detail || self.options.verbosity > 0) {
            screen.json(event);
        }
    }

    /// A panic elsewhere must not silence the report of it.
    fn state(&self) -> MutexGuard<'_, State> {
        held(&self.state)
    }
}

impl Sink for Ui {
    fn emit(&self, event: Event) {
        let State {
            screen,
            human,
            log,
            throttle,
        } = &mut *self.state();
        let due = throttle.admits(&event, Instant::now());
        if matches!(event, Event::Summary(_)) {
            // An interrupted run may end while a question is still open.
            screen.erase();
            screen.release();
        }
        if due && let Err(error) = log.record(&event) {
            let warning = Event::Warning {
                host: None,
                message: error.to_string(),
                hint: error.hint.clone(),
            };
            self.print_json(screen, &warning);
            human.show(screen, log, &warning);
        }
        if due {
            self.print_json(screen, &event);
        }
        if !(self.options.json && matches!(event, Event::Planned { .. })) {
            human.show(screen, log, &event);
        }
    }
}
