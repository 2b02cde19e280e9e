package dueline

import (
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
)

// findLoss returns the first part of a value that encoding/json drops without an error, or nil. A
// type's own MarshalJSON, and the tag `json:"-"`, are taken to be deliberate.
func findLoss(value reflect.Value) *partError {
	kind := value.Kind()
	switch {
	case kind == reflect.Pointer || kind == reflect.Interface:
		return findLoss(value.Elem())
	case isScalar(kind) || kind == reflect.String && utf8.ValidString(value.String()):
		return nil
	case value.Type() == timeType:
		return findLostZone(value.Interface().(time.Time))
	case marshalsItself(value):
		return findLossByEmbedding(value)
	case kind == reflect.String:
		return badPart("is not UTF-8; hold it in a []byte")
	case kind == reflect.Struct:
		return findLostField(value)
	case kind == reflect.Slice && isScalar(value.Type().Elem().Kind()):
		return nil
	}
	return findInElements(value, findLoss)
}

// isScalar is true for booleans, numbers, and the kind that reflect gives to nil.
func isScalar(kind reflect.Kind) bool { return kind <= reflect.Complex128 }

// findLostZone refuses a zone whose offset has ever changed, since JSON keeps only the offset. The
// local zone is let through, because the decoder restores it.
func findLostZone(moment time.Time) *partError {
	start, end := moment.ZoneBounds()
	if moment.Location() == time.Local || start.IsZero() && end.IsZero() {
		return nil
	}
	return badPart("would lose its zone, %s; give its UTC(), and the zone's name in a field of its own", moment.Location())
}

func findLostField(value reflect.Value) *partError {
	for _, field := range jsonTypeOf(value.Type()).fields {
		content := value.Field(field.index)
		if field.isExcluded || field.isUnexported && isEmpty(content) {
			continue
		}
		if field.isUnexported {
			return badPart("is not exported by %v; export it, or give the type its own MarshalJSON", value.Type()).inField(field.goName)
		}
		if lost := findLoss(content); lost != nil {
			return lost.inField(field.goName)
		}
	}
	return nil
}

// findLossByEmbedding checks a struct that has its MarshalJSON only because it embeds a type such as
// time.Time. That method writes the embedded field and none of the others.
func findLossByEmbedding(value reflect.Value) *partError {
	fields := jsonTypeOf(value.Type()).fields
	position := slices.IndexFunc(fields, func(field jsonField) bool {
		content := value.Field(field.index)
		return field.isInlined && marshalsItself(content) && haveSameJSON(value, content)
	})
	if position < 0 {
		return nil
	}
	embedded := fields[position]
	for _, field := range fields {
		if field != embedded && !field.isExcluded && !isEmpty(value.Field(field.index)) {
			return badPart("is left out, because %v gets its MarshalJSON from %s; make that a named field", value.Type(), embedded.goName).inField(field.goName)
		}
	}
	return findLoss(value.Field(embedded.index))
}

func haveSameJSON(outer, inner reflect.Value) bool {
	if !outer.CanInterface() || !inner.CanInterface() {
		return false
	}
	if outer.CanAddr() {
		outer, inner = outer.Addr(), inner.Addr()
	}
	outerText, _ := encodeJSON(outer.Interface()) // The whole value has already been encoded once.
	innerText, err := encodeJSON(inner.Interface())
	return err == nil && outerText == innerText
}

func isEmpty(value reflect.Value) bool {
	return value.IsZero() || (value.Kind() == reflect.Map || value.Kind() == reflect.Slice) && value.Len() == 0
}

// findInElements applies find to each element of a slice or an array, and each key and value of a map.
func findInElements(value reflect.Value, find func(reflect.Value) *partError) *partError {
	switch value.Kind() {
	case reflect.Slice, reflect.Array:
		for i := range value.Len() {
			if found := find(value.Index(i)); found != nil {
				return found.atIndex(i)
			}
		}
	case reflect.Map:
		for key, element := range value.Seq2() {
			for _, part := range [...]reflect.Value{key, element} {
				if found := find(part); found != nil {
					return found.atIndex(key)
				}
			}
		}
	}
	return nil
}
