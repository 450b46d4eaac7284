//! Registers, commands, mailboxes, contexts and events.
