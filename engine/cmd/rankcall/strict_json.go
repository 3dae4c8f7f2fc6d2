package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"rankcall/engine/action"
)

// checkJSON refuses all but one object, and what encoding/json would silently read as something else: bytes that
// are not UTF-8, half a surrogate pair, a repeated key, and null in an array.
func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New(`it is not UTF-8; other bytes go in "payload_base64"`)
	}
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(struct{}))); bad {
		return fmt.Errorf("it is not one JSON object: %v, at byte %d", syntax, syntax.Offset)
	}
	if err := checkSurrogates(text); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return errors.New(`it is not a JSON object, such as {"op":"collection"}`)
	}
	return checkMembers(decoder, "", true)
}

// checkSurrogates takes JSON whose syntax is good. Every lone half would be read as U+FFFD, making two ids one.
func checkSurrogates(text []byte) error {
	const size = len(`\ud800`)
	for at := 0; at < len(text); at++ {
		if text[at] != '\\' {
			continue
		}
		switch unit := escapedUnit(text[at:]); {
		case !utf16.IsSurrogate(unit):
			at++ // What is escaped may be a backslash.
		case utf16.DecodeRune(unit, escapedUnit(text[at+size:])) == utf8.RuneError:
			return fmt.Errorf(`%s is half of a surrogate pair; bytes that are not text go in "payload_base64"`, text[at:at+size])
		default:
			at += size
		}
	}
	return nil
}

// escapedUnit is zero unless the text begins with \uXXXX.
func escapedUnit(text []byte) rune {
	var unit [2]byte
	if digits, escaped := bytes.CutPrefix(text, []byte(`\u`)); escaped {
		_, _ = hex.Decode(unit[:], digits[:4])
	}
	return rune(unit[0])<<8 | rune(unit[1])
}

// checkMembers reads to the end of the object or array, under key, that has just begun. Its syntax is good.
func checkMembers(decoder *json.Decoder, key string, isObject bool) error {
	seen := map[string]bool{}
	for count := 1; decoder.More(); count++ {
		if count > action.MaxWorld {
			return fmt.Errorf("%.40q has more than %d entries", key, action.MaxWorld)
		}
		if isObject {
			token, _ := decoder.Token()
			key, _ = token.(string)
			folded := strings.ToLower(strings.ToUpper(key)) // encoding/json takes even "ſ" for "s".
			if seen[folded] {
				return fmt.Errorf("%.40q is given twice", key)
			}
			seen[folded] = true
		}
		value, _ := decoder.Token()
		if value == nil && !isObject {
			return fmt.Errorf("%.40q has a null entry", key)
		}
		if opening, nested := value.(json.Delim); nested {
			if err := checkMembers(decoder, key, opening == '{'); err != nil {
				return err
			}
		}
	}
	_, err := decoder.Token()
	return err
}

// decodeJSON refuses unknown keys, and keeps Go's names out of its errors.
func decodeJSON(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		subject := "an entry"
		if key := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]; key != "" {
			subject = fmt.Sprintf("%q", key)
		}
		return fmt.Errorf("%s: expected %s, got %.40s", subject, describeType(wrong.Type), wrong.Value)
	}
	return fmt.Errorf("%.100s", strings.Replace(err.Error(), "json: unknown field", "unknown key", 1))
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	case reflect.Struct:
		return "an object"
	default:
		return "a whole number that fits " + t.Kind().String()
	}
}
