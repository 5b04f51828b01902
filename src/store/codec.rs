//! Values as bytes: the format's version, and then CBOR with a number for each field.

use anyhow::{Result, anyhow};
use minicbor::{Decode, Encode};

/// Of everything that this build stores.
pub const FORMAT: u8 = 2;

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(FORMAT);
    minicbor::encode(value, &mut bytes).expect("writing to memory does not fail");
    bytes
}

/// Skips fields that a later release has added, and refuses anything else that it does not know.
pub fn decode<'a, T: Decode<'a, ()>>(bytes: &'a [u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&version, _)) if version != FORMAT => Err(unknown_format(version)),
        _ => minicbor::decode(bytes.get(1..).unwrap_or_default())
            .map_err(|_| anyhow!("it has a record that this mutex does not understand; upgrade mutex")),
    }
}

pub fn unknown_format(version: u8) -> anyhow::Error {
    anyhow!("it has format version {version}, and this mutex knows only versions 1 and {FORMAT}; upgrade mutex")
}
