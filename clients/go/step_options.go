package dueline

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const maxItemRunes = 200

// A StepOption changes one call of [Step], or of a wait.
type StepOption func(*stepOptions)

type stepOptions struct {
	item     string
	lookBack time.Duration
}

// Item says what a call works on, such as a user's id. A later try matches the call by its name and
// its item, so a loop may come in another order, or over another list. A step whose name is used
// more than once in a run needs one.
//
// The loop's index will do only if the list is the same on every try, as a step's value is.
func Item[T ~string | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64](item T) StepOption {
	// Reflection bypasses a String method, which could give one text to several values.
	value := reflect.ValueOf(item)
	text := value.String()
	if value.Kind() != reflect.String {
		text = fmt.Sprintf("%d", any(item))
	}
	if text == "" || !utf8.ValidString(text) || utf8.RuneCountInString(text) > maxItemRunes || strings.ContainsFunc(text, unicode.IsControl) {
		text = "#" + hexDigest(text)[:32]
	}
	return func(options *stepOptions) { options.item = text }
}

func collectOptions(given []StepOption) (options stepOptions) {
	for _, apply := range given {
		apply(&options)
	}
	return options
}

func hexDigest[T string | []byte](data T) string {
	sum := sha256.Sum256([]byte(data))
	return hex.EncodeToString(sum[:])
}
