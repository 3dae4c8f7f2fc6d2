package errs

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWrapKeepsTheKindOutOfTheReason(t *testing.T) {
	err := Wrap(Argument("the file: %w", io.EOF), "table %d", 3)
	assert.EqualError(t, err, "bad argument: table 3: the file: EOF")
	assert.Equal(t, "table 3: the file: EOF", Reason(err))
	assert.ErrorIs(t, err, ErrArgument)
	assert.ErrorIs(t, err, io.EOF)
}

func TestOtherErrorsKeepTheirKindAndText(t *testing.T) {
	err := Wrap(State("it is closed"), "table 3")
	assert.Equal(t, "table 3: wrong state: it is closed", Reason(err))
	assert.ErrorIs(t, err, ErrState)
	assert.NotErrorIs(t, err, ErrArgument)
}
