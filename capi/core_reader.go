package main

// #include "core_structs.h"
// #cgo noescape rc_check_structs
// #cgo nocallback rc_check_structs
import "C"

import (
	"cmp"
	"errors"
	"slices"
	"time"
	"unsafe"

	"rankcall/engine/action"
	"rankcall/engine/mtls"
)

// reader converts a caller's structs and arrays to Go values. It keeps the first error that it finds, and after that
// every array that it reads is empty, so a caller may read everything and check err once.
type reader struct{ err error }

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// array checks a pointer and a count, and returns a slice over the caller's memory.
func array[T any](r *reader, first *T, count C.size_t, limit int, name string) []T {
	switch {
	case count > C.size_t(limit):
		r.fail(badArgument("%s has %d entries, and the limit is %d", name, count, limit))
	case first == nil && count > 0:
		r.fail(badArgument("%s is NULL but not empty", name))
	}
	if r.err != nil {
		return nil
	}
	return unsafe.Slice(first, count)
}

// structs converts an array of structs that begin with their size. The copy that convert is given is reused for the
// next entry.
func structs[T, R any](r *reader, first *T, count C.size_t, name string, firstSize C.size_t, convert func(*T) R) (all []R) {
	if !checkStructs(r, first, count, action.MaxListed, name, firstSize) {
		return nil
	}
	var entry T
	for i := 0; i < int(count) && r.err == nil; i++ {
		entry = element(first, i)
		all = append(all, convert(&entry))
	}
	return all
}

// checkStructs checks an array of structs that begin with their size, and reports whether it has entries for element
// to read.
func checkStructs[T any](r *reader, first *T, count C.size_t, limit int, name string, firstSize C.size_t) bool {
	if len(array(r, first, count, limit, name)) == 0 {
		return false
	}
	var failure C.rankcall_error
	cName := append([]byte(name), 0)
	known, cText := C.size_t(unsafe.Sizeof(*first)), (*C.char)(unsafe.Pointer(&cName[0]))
	if C.rc_check_structs(unsafe.Pointer(first), count, firstSize, known, cText, &failure) != C.RANKCALL_OK {
		r.fail(preformattedError{action.ErrArgument, C.GoString(&failure.message[0])})
	}
	return r.err == nil
}

// optional is structs for a single struct, and returns nil for NULL.
func optional[T, R any](r *reader, pointer *T, name string, firstSize C.size_t, convert func(*T) *R) *R {
	if pointer == nil {
		return nil
	}
	return cmp.Or(structs(r, pointer, 1, name, firstSize, convert)...)
}

// preformattedError wraps a kind of error without adding the kind's text to the message.
type preformattedError struct {
	kind    error
	message string
}

func (e preformattedError) Error() string { return e.message }
func (e preformattedError) Unwrap() error { return e.kind }

// element copies an entry of a checked array, whose structs may be shorter or longer than this library's. What the
// entry lacks is zero.
func element[T any](first *T, index int) (entry T) {
	size := uintptr(*(*C.size_t)(unsafe.Pointer(first)))
	source := unsafe.Add(unsafe.Pointer(first), size*uintptr(index))
	if size >= unsafe.Sizeof(entry) {
		return *(*T)(source)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&entry)), size), unsafe.Slice((*byte)(source), size))
	return entry
}

// milliseconds converts a time that may be at most RANKCALL_MAX_LIMIT_MS. It clamps first, so that a value out of
// range stays out of range instead of overflowing.
func milliseconds(ms C.int64_t) time.Duration {
	return time.Duration(min(max(ms, -1), C.RANKCALL_MAX_LIMIT_MS+1)) * time.Millisecond
}

// longMilliseconds converts a time that has no upper limit. It clamps to a century, so that it cannot overflow.
func longMilliseconds(ms C.int64_t) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60 * 1000
	return time.Duration(min(max(ms, -1), century)) * time.Millisecond
}

func (r *reader) ranks(first *C.int32_t, count C.size_t) []int32 {
	return slices.Clone(array(r, (*int32)(first), count, action.MaxListed, "ranks"))
}

func (r *reader) bytes(data unsafe.Pointer, size C.size_t, name string) []byte {
	return slices.Clone(array(r, (*byte)(data), size, C.RANKCALL_MAX_PAYLOAD, name))
}

// borrow returns a slice over the caller's memory, without copying it.
func (r *reader) borrow(data unsafe.Pointer, size C.size_t, name string) []byte {
	return array(r, (*byte)(data), size, 1<<47, name)
}

func (r *reader) texts(first **C.char, count C.size_t, limit int, name string) (texts []string) {
	for _, text := range array(r, first, count, limit, name) {
		if text == nil {
			r.fail(badArgument("one of %s is NULL", name))
		}
		texts = append(texts, C.GoString(text))
	}
	return texts
}

func (r *reader) tls(pointer *C.rankcall_tls) *mtls.Config {
	const maxFiles = 1024
	return optional(r, pointer, "rankcall_tls", C.RC_FIRST_SIZE_rankcall_tls, func(t *C.rankcall_tls) *mtls.Config {
		files := &mtls.Config{
			CertFile:    C.GoString(t.cert_file),
			KeyFile:     C.GoString(t.key_file),
			KeyPassword: C.GoString(t.key_password),
			CAFiles:     r.texts(t.ca_files, t.ca_file_count, maxFiles, "ca_files"),
			CRLFiles:    r.texts(t.crl_files, t.crl_file_count, maxFiles, "crl_files"),
		}
		if t.tls_info == nil {
			return files
		}
		config, err := mtls.ParseTLSInfo(C.GoString(t.tls_info))
		if files.CertFile+files.KeyFile+files.KeyPassword != "" || len(files.CAFiles)+len(files.CRLFiles) > 0 {
			err = errors.New("a rankcall_tls has both tls_info and files")
		}
		if err != nil {
			r.fail(badArgument("%v", err))
		}
		return config
	})
}
