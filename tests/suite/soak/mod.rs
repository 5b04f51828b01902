//! Every mode and command at once, under random faults.
