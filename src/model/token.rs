//! The token that tells one call's entries from all others.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use minicbor::{Decode, Encode};
use uuid::Uuid;

/// As many characters as `status` shows, and the fewest that `--token` takes.
pub const SHORT_CHARS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Token(
    #[n(0)]
    #[cbor(with = "minicbor::bytes")]
    pub [u8; 16],
);

impl Token {
    /// For a call that makes no entry of its own.
    pub const NONE: Self = Self([0; 16]);

    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(uuid::Builder::from_random_bytes(bytes).into_uuid().into_bytes())
    }

    /// Bits that are as good as random, and the same in every process of the call.
    pub fn bits(self) -> u64 {
        let (high, low) = Uuid::from_bytes(self.0).as_u64_pair();
        high ^ low
    }

    pub fn short(self) -> String {
        self.to_string()[..SHORT_CHARS].to_owned()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for Token {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.parse::<Uuid>()?.into_bytes()))
    }
}

/// What `--token` takes: a token, or the beginning of one.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenPrefix(String);

impl TokenPrefix {
    pub fn parse(text: &str) -> Result<Self> {
        let prefix = text.parse::<Token>().map_or_else(|_| text.to_lowercase(), |token| token.to_string());
        let completed = prefix.chars().chain(Token::NONE.to_string().chars().skip(prefix.len())).collect::<String>();
        ensure!(
            prefix.len() >= SHORT_CHARS && completed.parse::<Token>().is_ok(),
            "'{text}' is not a token; give the UUID that mutex lock prints, or its first {SHORT_CHARS} characters or more"
        );
        Ok(Self(prefix))
    }

    pub fn matches(&self, token: Token) -> bool {
        token.to_string().starts_with(&self.0)
    }
}

impl fmt::Display for TokenPrefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
