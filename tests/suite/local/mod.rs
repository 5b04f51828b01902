//! What only the local store faces.
