//! The login methods that take a password. Each returns only if the server accepted it.

use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Dialogue};
use secrecy::ExposeSecret;

use super::{Login, ask, denied, not_yet, still_there};
use crate::local::held;
use crate::ssh::secrets::Attempt;
use crate::ssh::session::Session;
use crate::ssh::{Setback, last_lines};

const MAX_ROUNDS: usize = 8;

impl<'a> Login<'a> {
    pub(super) async fn send_password(&self, session: &mut Session) -> Result<AuthResult, Setback> {
        let route = session.route.clone();
        let attempt = self.password(session).await?;
        let secret = attempt.secret.expose_secret();
        let request = session.handle.authenticate_password(&route.user, secret);
        let answer = ask(&route, request).await.ok();
        judge(session, attempt, answer)
    }

    /// Keyboard-interactive login. Questions for anything but the password go to the user.
    pub(super) async fn converse(&self, session: &mut Session) -> Result<AuthResult, Setback> {
        let route = session.route.clone();
        let handle = &mut session.handle;
        let start = handle.authenticate_keyboard_interactive_start(&route.user, None);
        let mut reply = ask(&route, start).await.ok();
        let mut sent: Option<Attempt<'_>> = None;
        'rounds: for _ in 0..MAX_ROUNDS {
            let Some(Dialogue::InfoRequest { prompts, .. }) = &reply else {
                break;
            };
            let mut answers = Vec::new();
            for prompt in prompts {
                let question = last_lines(&prompt.prompt);
                let words = question.to_lowercase();
                let answer = if !words.contains("password") || words.contains("one-time") {
                    let answer = self.terminal.ask(format!("{}: {question}", route.name));
                    let cause = format!("it asks {question:?}, and there is no terminal");
                    answer.await.ok_or_else(|| denied(&route).because(cause))?
                } else if sent.is_none() {
                    sent.insert(self.password(session).await?).secret.clone()
                } else {
                    // Being asked again is a refusal.
                    break 'rounds;
                };
                answers.push(answer.expose_secret().to_owned());
            }
            let handle = &mut session.handle;
            let request = handle.authenticate_keyboard_interactive_respond(answers);
            reply = ask(&route, request).await.ok();
        }
        let answer = match reply {
            Some(Dialogue::Success) => Some(AuthResult::Success),
            Some(Dialogue::Failure {
                remaining_methods,
                partial_success: true,
            }) => Some(AuthResult::Failure {
                remaining_methods,
                partial_success: true,
            }),
            _ => None,
        };
        match sent {
            Some(attempt) => judge(session, attempt, answer),
            None => answer.ok_or_else(|| {
                still_there(session)
                    .err()
                    .unwrap_or(Setback::KeysRefused(self.refusal(&route)))
            }),
        }
    }

    async fn password(&self, session: &Session) -> Result<Attempt<'a>, Setback> {
        let route = &session.route;
        let whom = format!("{}@{}", route.user, route.name);
        let attempt = self.password.attempt(self.terminal, &whom).await?;
        still_there(session)?;
        attempt.ok_or_else(|| {
            let cause = "it would take a password, but there is no terminal to ask on";
            let hint = "give a key that the host knows with --identity, or set BOOT_SSH_PASSWORD";
            Setback::KeysRefused(self.refusal(route).because(cause).with_hint(hint))
        })
    }
}

/// Anything but acceptance counts against an unproven password, even a dropped link, since the
/// host may have counted a failure.
fn judge(
    session: &Session,
    attempt: Attempt<'_>,
    answer: Option<AuthResult>,
) -> Result<AuthResult, Setback> {
    if let Some(
        accepted @ (AuthResult::Success
        | AuthResult::Failure {
            partial_success: true,
            ..
        }),
    ) = answer
    {
        attempt.accepted();
        return Ok(accepted);
    }
    let route = &session.route;
    let heard = held(&session.heard);
    if let Some(error) = not_yet(route, &heard.banners) {
        return Err(error.into());
    }
    attempt.refused(&route.name);
    let hint = "check the user and the password; sshd may allow root to log in only by key";
    let error = denied(route).because("it refused the password");
    Err(error.with_hint(hint).into())
}
