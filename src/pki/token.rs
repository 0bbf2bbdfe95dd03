//! Random values: kubeadm's bootstrap tokens, and identifiers.

use std::{fmt, iter};

use secrecy::{ExposeSecret, SecretString};

const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// A bootstrap token. The id is public, and names the token's Secret.
#[derive(Clone)]
pub struct Token {
    pub id: String,
    secret: SecretString,
}

impl Token {
    pub fn generate() -> Token {
        Token {
            id: random_text(6),
            secret: random_text(16).into(),
        }
    }

    pub fn secret(&self) -> &str {
        self.secret.expose_secret()
    }

    /// `id.secret`, as kubeadm takes it.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// 128 random bits, in hex.
pub fn random_id() -> String {
    hex::encode(random_bytes::<16>())
}

pub(super) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("aws-lc aborts rather than return no random bytes");
    bytes
}

fn random_text(length: usize) -> String {
    let bytes = iter::repeat_with(random_bytes::<32>).flatten();
    bytes.filter_map(letter).take(length).collect()
}

/// Discards the values beyond the alphabet: wrapping them round would favour its first letters.
fn letter(byte: u8) -> Option<char> {
    ALPHABET.get(usize::from(byte % 64)).map(|&c| char::from(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_has_kubeadms_form_and_hides_its_secret() {
        let token = Token::generate();
        assert_eq!((token.id.len(), token.secret().len()), (6, 16));
        assert_eq!(token.expose(), format!("{}.{}", token.id, token.secret()));
        assert!(token.secret().bytes().all(|c| ALPHABET.contains(&c)));
        assert!(!format!("{token:?}").contains(token.secret()));
        assert_ne!(token.expose(), Token::generate().expose());
        assert_eq!(random_id().len(), 32);
    }

    #[test]
    fn every_letter_is_equally_likely() {
        for &wanted in ALPHABET {
            let ways = (0..=255).filter(|&b| letter(b) == Some(wanted.into()));
            assert_eq!(ways.count(), 4);
        }
    }
}
