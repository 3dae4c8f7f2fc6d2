package main

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"rankcall/engine/action"
)

// checkJSON refuses what decodeJSON would let through: a line that is not an object, null in an array (which would
// be read as rank 0), and more entries than the largest world has ranks.
func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New(`it is not UTF-8; other bytes go in "payload_base64"`)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	token, err := decoder.ReadToken()
	if err == nil && token.Kind() != '{' {
		return errors.New(`it is not a JSON object, such as {"op":"collection"}`)
	}
	for ; err == nil && decoder.StackDepth() > 0; token, err = decoder.ReadToken() {
		switch container, length := decoder.StackIndex(decoder.StackDepth()); {
		case length > action.MaxWorld:
			return fmt.Errorf("%.40q has more than %d entries", lastKey(decoder.StackPointer()), action.MaxWorld)
		case container == '[' && token.Kind() == 'n':
			return fmt.Errorf("%.40q has a null entry", lastKey(decoder.StackPointer()))
		}
	}
	return describeJSONError(err, text)
}

// decodeJSON refuses unknown and repeated keys and lone surrogates. A key may be in any case.
func decodeJSON(text []byte, into any) error {
	return describeJSONError(json.Unmarshal(text, into,
		json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true), jsonv1.MatchCaseSensitiveDelimiter(true)), text)
}

var (
	leadingSurrogate = regexp.MustCompile(`^\\u(?i:d[89a-f][0-9a-f]{2})`)
	jsonKindNames    = map[jsontext.Kind]string{'"': "string", '0': "number", 't': "bool", 'f': "bool", '[': "array", '{': "object"}
	goKindNames      = map[reflect.Kind]string{
		reflect.String: "a string", reflect.Bool: "true or false", reflect.Float64: "a number",
		reflect.Slice: "an array", reflect.Struct: "an object",
	}
)

// describeJSONError words an error from decoding text in terms of the line's keys, not of Go's types.
func describeJSONError(err error, text []byte) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if syntax.Err == jsontext.ErrDuplicateName {
			return fmt.Errorf("%.40q is given twice", syntax.JSONPointer.LastToken())
		}
		if half := leadingSurrogate.Find(text[syntax.ByteOffset:]); half != nil {
			return fmt.Errorf(`%s is half of a surrogate pair; bytes that are not text go in "payload_base64"`, half)
		}
		return fmt.Errorf("it is not one JSON object: %v, at byte %d", syntax.Err, min(int(syntax.ByteOffset)+1, len(text)))
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	if wrong.Err == json.ErrUnknownName {
		return fmt.Errorf("unknown key %.80q", wrong.JSONPointer.LastToken())
	}
	subject := "an entry"
	if key := lastKey(wrong.JSONPointer); key != "" {
		subject = fmt.Sprintf("%q", key)
	}
	expected, known := goKindNames[wrong.GoType.Kind()]
	if !known {
		expected = "a whole number that fits " + wrong.GoType.Kind().String()
	}
	got := strings.TrimSpace(jsonKindNames[wrong.JSONKind] + " " + string(wrong.JSONValue))
	return fmt.Errorf("%s: expected %s, got %.40s", subject, expected, got)
}

// lastKey returns the last step of a path that is not an index into an array.
func lastKey(path jsontext.Pointer) (key string) {
	for step := range path.Tokens() {
		if strings.Trim(step, "0123456789") != "" {
			key = step
		}
	}
	return key
}
