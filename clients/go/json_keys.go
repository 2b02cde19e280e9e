package dueline

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// The Python SDK may add this key to an object, with a note of its types.
const pythonTypesKey = "$python"

// findMisnamedKey returns the first object in a decoded document that has a key which its struct
// lacks, and also lacks the key of one of that struct's fields. It returns nil if there is none.
func findMisnamedKey(document any, target reflect.Type) *partError {
	target = withoutPointers(target)
	if jsonTypeOf(target).unmarshalsItself {
		return nil
	}
	list, _ := document.([]any)
	object, _ := document.(map[string]any)
	switch target.Kind() {
	case reflect.Struct:
		return findMisnamedField(object, target)
	case reflect.Slice, reflect.Array:
		for i, element := range list {
			if found := findMisnamedKey(element, target.Elem()); found != nil {
				return found.atIndex(i)
			}
		}
	case reflect.Map:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if found := findMisnamedKey(object[key], target.Elem()); found != nil {
				return found.atIndex(key)
			}
		}
	}
	return nil
}

func findMisnamedField(object map[string]any, target reflect.Type) *partError {
	fields := typesByKey(target)
	keys := slices.Sorted(maps.Keys(fields))
	unset := slices.Clone(keys)
	var unknown []string
	for _, given := range slices.Sorted(maps.Keys(object)) {
		// As in encoding/json, a key matches in any case if it has no exact match.
		position := slices.Index(keys, given)
		if position < 0 {
			position = slices.IndexFunc(keys, func(key string) bool { return strings.EqualFold(key, given) })
		}
		if position < 0 {
			if given != pythonTypesKey {
				unknown = append(unknown, given)
			}
			continue
		}
		unset = slices.DeleteFunc(unset, func(key string) bool { return key == keys[position] })
		if found := findMisnamedKey(object[given], fields[keys[position]]); found != nil {
			return found.inField(given)
		}
	}
	if len(unknown) == 0 || len(unset) == 0 {
		return nil
	}
	return badPart("has the unknown keys %q and leaves the fields %q unset; make the keys and the json tags agree",
		unknown[:min(len(unknown), 10)], unset)
}

// typesByKey has the fields that JSON can set in a struct. Those of embedded structs come last, so
// that an outer field of the same key hides them.
func typesByKey(structType reflect.Type) map[string]reflect.Type {
	types, structs := map[string]reflect.Type{}, []reflect.Type{structType}
	for i := 0; i < len(structs); i++ {
		for _, field := range jsonTypeOf(structs[i]).fields {
			fieldType := withoutPointers(structs[i].Field(field.index).Type)
			switch {
			case field.isUnexported || field.isExcluded:
			case field.isInlined && !slices.Contains(structs, fieldType):
				structs = append(structs, fieldType)
			case !field.isInlined && types[field.key] == nil:
				types[field.key] = fieldType
			}
		}
	}
	return types
}
