package dueline

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

func encodeJSON(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// encodeValue encodes a user's value, and refuses one of which JSON would drop a part. Its error
// reads on from the name of the value.
func encodeValue(value any) (string, error) {
	text, err := encodeJSON(value)
	if err != nil {
		return "", fmt.Errorf("cannot be encoded as JSON: %w", err)
	}
	if !utf8.ValidString(text) {
		return "", errors.New("is not UTF-8")
	}
	if lost := findLoss(reflect.ValueOf(value)); lost != nil {
		return "", fmt.Errorf("would not survive as JSON: %w", lost)
	}
	return text, nil
}

// decodeValue decodes into a user's type. It refuses an object that has an unknown key and also
// leaves a field unset, because that key was probably meant for that field.
func decodeValue(text string, target any) error {
	decoder := newDecoder(text)
	decoder.DisallowUnknownFields()
	if decodeWith(decoder, text, target) == nil {
		return nil
	}
	if err := decodeJSON(text, target); err != nil {
		return err
	}
	var document any
	if err := decodeJSON(text, &document); err != nil {
		return err
	}
	if misnamed := findMisnamedKey(document, reflect.TypeOf(target)); misnamed != nil {
		return misnamed
	}
	return nil
}

// decodeJSON ignores unknown keys, and leaves the target as it is for empty text.
func decodeJSON(text string, target any) error { return decodeWith(newDecoder(text), text, target) }

// newDecoder makes a json.Number of a number that lands in an `any`, since a float64 would round it.
func newDecoder(text string) *json.Decoder {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder
}

func decodeWith(decoder *json.Decoder, text string, target any) error {
	if text == "" {
		return nil
	}
	if err := decoder.Decode(target); err != nil {
		return err
	}
	if strings.TrimSpace(text[decoder.InputOffset():]) != "" {
		return errors.New("more text follows the JSON value")
	}
	return nil
}

// A partError says what is wrong with one part of a value.
type partError struct{ path, problem string }

func badPart(format string, args ...any) *partError {
	return &partError{problem: fmt.Sprintf(format, args...)}
}

func (e *partError) Error() string {
	if e.path == "" {
		return "it " + e.problem
	}
	return strings.TrimPrefix(e.path, ".") + " " + e.problem
}

func (e *partError) inField(name string) *partError {
	e.path = "." + name + e.path
	return e
}

func (e *partError) atIndex(index any) *partError {
	e.path = fmt.Sprintf("[%v]%s", index, e.path)
	return e
}
