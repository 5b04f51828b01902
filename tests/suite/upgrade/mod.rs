//! What 0.1.0 stored is honoured, and 0.1.0 never grants over what a later release stored.

mod beside;
mod fixtures;
mod later;
