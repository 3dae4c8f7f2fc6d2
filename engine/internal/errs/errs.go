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

// argumentError keeps the reason apart from the kind, so that [Reason] can give the reason alone.
type argumentError struct{ reason error }

func (e *argumentError) Error() string   { return ErrArgument.Error() + ": " + e.reason.Error() }
func (e *argumentError) Unwrap() []error { return []error{ErrArgument, e.reason} }

// Argument returns an [ErrArgument], for input that is malformed or past a limit. The format may use %w.
func Argument(format string, args ...any) error {
	return &argumentError{fmt.Errorf(format, args...)}
}

// State returns an [ErrState], for a call that does not fit what has happened so far.
func State(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrState, fmt.Sprintf(format, args...))
}

// Wrap puts some context before an error. In an error of [Argument] the context becomes part of the reason, as in
// "bad argument: table 3: it is too large".
func Wrap(err error, format string, args ...any) error {
	context := fmt.Sprintf(format, args...)
	if bad, ok := err.(*argumentError); ok {
		return Argument("%s: %w", context, bad.reason)
	}
	return fmt.Errorf("%s: %w", context, err)
}

// Reason returns the text of an error, without the leading "bad argument: " if it is from [Argument] or [Wrap]. It is
// for readers who learn the kind in another way, such as from an exit code.
func Reason(err error) string {
	if bad, ok := err.(*argumentError); ok {
		return bad.reason.Error()
	}
	return err.Error()
}

// OfKind returns an error that wraps a kind, and has a text of its own.
func OfKind(kind error, text string) error { return &kindError{kind, text} }

type kindError struct {
	kind error
	text string
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }
