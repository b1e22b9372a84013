// Package domain contains the business rules: the account and packet aggregates, the split algorithm, and their
// events and errors. It does no I/O. Time and randomness are arguments, so every decision is deterministic.
//
// A decision method returns an event or an error and has no side effects. Only Apply modifies state.
package domain
