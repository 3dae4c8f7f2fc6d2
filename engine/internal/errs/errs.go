// Package errs makes the errors that every system has. Users know their kinds by the names in package action.
package errs

import (
	"errors"
	"fmt"
)

var (
	ErrArgument = errors.New("bad argument")
	ErrState    = errors.New("wrong state")
)

// Argument is for input that is malformed or past a limit.
func Argument(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrArgument, fmt.Sprintf(format, args...))
}

// State is for a call that does not fit what has happened so far.
func State(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrState, fmt.Sprintf(format, args...))
}
