package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"rankcall/engine/action"
)

var errBuffer = errors.New("buffer too short")

var codes = []struct {
	kind error
	code C.rankcall_code
}{
	{action.ErrFailed, C.RANKCALL_ERR_FAILED},
	{action.ErrCancelled, C.RANKCALL_ERR_CANCELLED},
	{action.ErrArgument, C.RANKCALL_ERR_ARGUMENT},
	{action.ErrState, C.RANKCALL_ERR_STATE},
	{errBuffer, C.RANKCALL_ERR_BUFFER},
}

// answer runs the body of an export, and turns its error or panic into a code and a message.
func answer(failure *C.rankcall_error, body func() error) (code C.rankcall_code) {
	defer func() {
		if cause := recover(); cause != nil {
			code = explain(failure, fmt.Errorf("internal error: %v", cause))
		}
	}()
	return explain(failure, body())
}

func explain(failure *C.rankcall_error, err error) C.rankcall_code {
	if err == nil {
		return C.RANKCALL_OK
	}
	code := C.rankcall_code(C.RANKCALL_ERR_INTERNAL)
	for _, known := range codes {
		if errors.Is(err, known.kind) {
			code = known.code
			break
		}
	}
	if failure != nil {
		failure.code = code
		putCut(failure.message[:], err.Error())
	}
	return code
}

// putCut writes as much of text as fits, in whole characters, and a NUL.
func putCut(buffer []C.char, text string) {
	text = strings.ToValidUTF8(text[:min(len(text), len(buffer)-1)], "")
	buffer[copy(unsafe.Slice((*byte)(unsafe.Pointer(&buffer[0])), len(buffer)), text)] = 0
}

// putWhole writes all of content or none, and says how much room it needs.
func putWhole(out *C.rc_buffer, content []byte) error {
	out.needed = C.size_t(len(content))
	if out.needed > out.capacity {
		return fmt.Errorf("%w: it holds %d bytes and %d are needed", errBuffer, out.capacity, out.needed)
	}
	copy(unsafe.Slice((*byte)(out.data), len(content)), content)
	return nil
}
