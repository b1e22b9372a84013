package api

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

var unmarshalOptions = json.RejectUnknownMembers(true)

// decodeJSON returns an error that names the invalid field and the cause. It never quotes a value, which may be a passphrase.
func decodeJSON(text []byte, target any) error {
	err := json.Unmarshal(text, target, unmarshalOptions)
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(cause.Err, json.ErrUnknownName) {
			return domain.ErrInvalid.WithDetailf("%s is not a known field", formatFieldPath(cause.JSONPointer))
		}
		return domain.ErrInvalid.WithDetailf("%s must be %s", formatFieldPath(cause.JSONPointer), describeType(cause.GoType))
	}
	if cause, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return domain.ErrInvalid.WithDetailf("%s is not valid JSON at byte %d: %v", formatFieldPath(cause.JSONPointer), cause.ByteOffset, cause.Err)
	}
	return domain.ErrInvalid.WithDetailf("the body is not valid JSON")
}

func formatFieldPath(pointer jsontext.Pointer) string {
	if pointer == "" {
		return "the body"
	}
	return strings.ReplaceAll(string(pointer[1:min(len(pointer), 100)]), "/", ".")
}

func describeType(t reflect.Type) string {
	switch {
	case t == nil:
		return "of another type"
	case t == reflect.TypeFor[time.Time]():
		return "an RFC 3339 time, such as 2027-02-05T20:00:00+08:00"
	}
	switch t.Kind() {
	case reflect.Int, reflect.Int64:
		return "an integer up to 9007199254740991, without a fraction, an exponent or quotes"
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	}
	return "an object"
}
