package dueline

import (
	"encoding/json"
	"reflect"
	"time"
)

// A comparison finds where a value differs from what was decoded from its JSON. It holds the
// pointers that it has followed, since a type with its own encoding may contain a cycle.
type comparison map[any]bool

// findChange returns the first part that differs, or nil. A nil slice or map equals an empty one.
func (seen comparison) findChange(sent, back reflect.Value) *partError {
	switch sent.Kind() {
	case reflect.Pointer, reflect.Interface:
		return seen.findChangeBehind(sent, back)
	case reflect.Struct:
		return seen.findChangedField(sent, back)
	case reflect.Slice, reflect.Array, reflect.Map:
		return seen.findChangedElement(sent, back)
	}
	if sent.IsZero() && back.IsZero() || sent.Comparable() && sent.Equal(back) {
		return nil
	}
	return changed()
}

// changed quotes no value, because what a type's own encoding masks is often a secret.
func changed() *partError {
	return badPart("would come back changed; see its json tag, and any MarshalJSON of the type that holds it")
}

func (seen comparison) findChangeBehind(sent, back reflect.Value) *partError {
	switch {
	case sent.IsNil():
		return nil
	case sent.Kind() == reflect.Interface && (back.IsNil() || sent.Elem().Type() != back.Elem().Type()):
		if back.IsNil() && !isEmpty(sent.Elem()) && sent.Elem().Type() != rawMessageType {
			return changed()
		}
		return findLostType(sent)
	case back.IsNil():
		return changed()
	case sent.Kind() == reflect.Pointer && sent.CanInterface():
		if seen[sent.Interface()] {
			return nil
		}
		seen[sent.Interface()] = true
	}
	return seen.findChange(sent.Elem(), back.Elem())
}

func (seen comparison) findChangedField(sent, back reflect.Value) *partError {
	if sent.Type() == timeType {
		before, after := sent.Interface().(time.Time), back.Interface().(time.Time)
		if !before.Equal(after) {
			return changed()
		}
		if before.Location().String() != after.Location().String() {
			return findLostZone(before)
		}
		return nil
	}
	for _, field := range jsonTypeOf(sent.Type()).fields {
		before, after := sent.Field(field.index), back.Field(field.index)
		if field.isExcluded && !isEmpty(before) && isEmpty(after) {
			return badPart(`is left out by its tag json:"-"; clear it, or remove the tag`).inField(field.goName)
		}
		// A private field that gets this far belongs to a type that encodes it in a way of its own.
		if field.isUnexported {
			continue
		}
		if found := seen.findChange(before, after); found != nil {
			return found.inField(field.goName)
		}
	}
	return nil
}

func (seen comparison) findChangedElement(sent, back reflect.Value) *partError {
	// Such a type may have several forms of one value, as net.IP and json.RawMessage have.
	if marshalsItself(sent) && (isEmpty(sent) || !isEmpty(back)) {
		return nil
	}
	if sent.Len() != back.Len() {
		return changed()
	}
	for index, before := range sent.Seq2() {
		var after reflect.Value
		if sent.Kind() != reflect.Map {
			after = back.Index(int(index.Int()))
		} else if after = back.MapIndex(index); !after.IsValid() {
			return changed().atIndex(index)
		}
		if found := seen.findChange(before, after); found != nil {
			return found.atIndex(index)
		}
	}
	return nil
}

var rawMessageType, numberType = reflect.TypeFor[json.RawMessage](), reflect.TypeFor[json.Number]()

// findLostType returns the first part that an `any` cannot give back. JSON's own kinds of value can
// be given back, though a number returns as a json.Number, and a slice as a []any.
func findLostType(value reflect.Value) *partError {
	kind := value.Kind()
	switch {
	case kind == reflect.Interface:
		return findLostType(value.Elem())
	case kind == reflect.Invalid || value.Type() == rawMessageType || value.Type() == numberType:
		return nil
	case (isScalar(kind) || kind == reflect.String) && value.Type().PkgPath() == "":
		return nil
	case marshalsItself(value):
	case kind == reflect.Map && value.Type().Key().Kind() == reflect.String,
		kind == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8, kind == reflect.Array:
		return findInElements(value, findLostType)
	}
	return badPart("is a %v, and would lose that type in an `any`; declare its type", value.Type())
}
