package dueline

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
)

var (
	timeType  = reflect.TypeFor[time.Time]()
	lockTypes = []reflect.Type{reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex]()}
	// It caches a *jsonType for each reflect.Type.
	jsonTypes sync.Map
)

// A jsonType says how encoding/json treats a Go type.
type jsonType struct {
	// The type has its own MarshalJSON or MarshalText, or only a pointer to it has.
	marshalsItself, pointerMarshalsItself bool
	unmarshalsItself                      bool
	// A struct's fields that can hold data.
	fields []jsonField
}

type jsonField struct {
	index       int
	goName, key string
	// JSON leaves the field out, because it is not exported or because its tag is "-".
	isUnexported, isExcluded bool
	// It is an embedded struct, whose fields JSON puts beside the others.
	isInlined bool
}

func jsonTypeOf(goType reflect.Type) *jsonType {
	if cached, ok := jsonTypes.Load(goType); ok {
		return cached.(*jsonType)
	}
	pointer := reflect.PointerTo(goType)
	described := &jsonType{
		marshalsItself:        implements[json.Marshaler](goType) || implements[encoding.TextMarshaler](goType),
		pointerMarshalsItself: implements[json.Marshaler](pointer) || implements[encoding.TextMarshaler](pointer),
		unmarshalsItself:      implements[json.Unmarshaler](pointer) || implements[encoding.TextUnmarshaler](pointer),
	}
	if goType.Kind() == reflect.Struct {
		described.fields = jsonFieldsOf(goType)
	}
	jsonTypes.Store(goType, described)
	return described
}

func jsonFieldsOf(structType reflect.Type) (fields []jsonField) {
	for i := range structType.NumField() {
		field := structType.Field(i)
		tag := field.Tag.Get("json")
		key, _, _ := strings.Cut(tag, ",")
		embedsStruct := field.Anonymous && withoutPointers(field.Type).Kind() == reflect.Struct
		isUnexported := !field.IsExported() && !embedsStruct
		// Locks, and the private fields of a protobuf message, hold none of the user's data.
		if slices.Contains(lockTypes, withoutPointers(field.Type)) || isUnexported && implements[proto.Message](reflect.PointerTo(structType)) {
			continue
		}
		fields = append(fields, jsonField{i, field.Name, cmp.Or(key, field.Name), isUnexported, tag == "-", embedsStruct && key == ""})
	}
	return fields
}

func implements[I any](goType reflect.Type) bool { return goType.Implements(reflect.TypeFor[I]()) }

func withoutPointers(goType reflect.Type) reflect.Type {
	for goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	return goType
}

// marshalsItself says whether encoding/json would call a method of this value to encode it.
func marshalsItself(value reflect.Value) bool {
	described := jsonTypeOf(value.Type())
	return described.marshalsItself || described.pointerMarshalsItself && value.CanAddr()
}
