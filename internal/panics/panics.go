// Package panics converts a panic into an error, so that one unit of work fails instead of the process.
package panics

import (
	"fmt"
	"log/slog"
	"runtime/debug"
)

// An Error is a recovered panic.
type Error struct {
	Value any
	Stack string
}

func (e *Error) Error() string { return fmt.Sprint("panic: ", e.Value) }

// Log writes the panic and its stack trace as an error with message.
func (e *Error) Log(log *slog.Logger, message string) {
	log.Error(message, "error.message", e.Error(), "error.stack_trace", e.Stack)
}

// Catch calls run, and returns its panic, or nil.
func Catch(run func()) (caught *Error) {
	defer func() {
		if value := recover(); value != nil {
			caught = &Error{value, string(debug.Stack())}
		}
	}()
	run()
	return nil
}
