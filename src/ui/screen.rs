//! The only writer to stdout and stderr. It keeps text, the live display and prompts apart.

use std::io::{self, ErrorKind, Write};

use console::Term;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// Text arrives styled, and loses its styles here if the stream takes no colour.
pub struct Stream {
    pub writer: Box<dyn Write + Send>,
    pub colour: bool,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum To {
    Out,
    Err,
}

pub struct Screen {
    out: Stream,
    err: Stream,
    /// One bar holds the whole frame, so that its cost does not grow with the fleet.
    bar: Option<ProgressBar>,
    /// Text that waits for a prompt to be answered.
    held: Option<Vec<(To, String)>>,
    lost_output: bool,
}

impl Screen {
    pub fn new(out: Stream, err: Stream) -> Self {
        Self {
            out,
            err,
            bar: None,
            held: None,
            lost_output: false,
        }
    }

    /// `console` decides on colour, and honours `NO_COLOR`.
    pub fn standard() -> Self {
        Self::new(
            Stream {
                writer: Box::new(io::stdout()),
                colour: console::colors_enabled(),
            },
            Stream {
                writer: Box::new(io::stderr()),
                colour: console::colors_enabled_stderr(),
            },
        )
    }

    /// To stdout, byte for byte.
    pub fn data(&mut self, text: &str) {
        self.print(To::Out, text);
    }

    pub fn styled_data(&mut self, text: &str) {
        self.print(To::Out, &self.out.fit(text));
    }

    /// To stderr.
    pub fn message(&mut self, text: &str) {
        self.print(To::Err, &self.err.fit(text));
    }

    /// Never held: the program that reads it is not the one being asked.
    pub fn json(&mut self, value: &impl Serialize) {
        match serde_json::to_string(value) {
            Ok(line) => self.write(To::Out, &(line + "\n")),
            Err(error) => self.lose(&error.into()),
        }
    }

    pub fn lost_output(&self) -> bool {
        self.lost_output
    }

    pub fn hold(&mut self) {
        self.erase();
        self.held.get_or_insert_default();
    }

    pub fn release(&mut self) {
        for (to, text) in self.held.take().unwrap_or_default() {
            self.write(to, &text);
        }
    }

    /// Replaces the live display.
    pub fn draw(&mut self, frame: impl FnOnce(Size) -> Vec<String>) {
        let (rows, columns) = Term::stderr().size();
        let lines = frame(Size {
            rows: rows.into(),
            columns: columns.into(),
        });
        if lines.is_empty() || self.held.is_some() {
            return self.erase();
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg}").expect("the template is constant");
            ProgressBar::no_length().with_style(style)
        });
        bar.set_message(self.err.fit(&lines.join("\n")));
        // indicatif leaves the cursor at the right edge, where the echo of Ctrl-C would start a
        // new row and leave a stale one behind.
        let _ = self.err.write("\r");
    }

    pub fn erase(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn print(&mut self, to: To, text: &str) {
        if text.is_empty() {
            return;
        }
        let text = format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
        match &mut self.held {
            Some(held) => held.push((to, text)),
            None => self.write(to, &text),
        }
    }

    fn write(&mut self, to: To, text: &str) {
        // The next frame brings the display back; a burst of lines then costs one redraw.
        self.erase();
        let stream = if to == To::Out {
            &mut self.out
        } else {
            &mut self.err
        };
        match stream.write(text) {
            Err(error) if to == To::Out && error.kind() != ErrorKind::BrokenPipe => {
                self.lose(&error)
            }
            // A reader that went away must not stop a run halfway.
            _ => {}
        }
    }

    fn lose(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.lost_output, true) {
            self.message(&format!("error: cannot write to stdout: {error}"));
        }
    }
}

impl Stream {
    fn fit(&self, text: &str) -> String {
        match self.colour {
            true => text.to_owned(),
            false => console::strip_ansi_codes(text).into_owned(),
        }
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        self.writer.write_all(text.as_bytes())?;
        self.writer.flush()
    }
}
