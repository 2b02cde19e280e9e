package dueline

import (
	"encoding/json"
	"errors"
	"strings"
)

func encodeJSON(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// decodeJSON leaves the target as it is for empty text. A number that lands in an `any` becomes a
// json.Number, since a float64 would round a large integer.
func decodeJSON(text string, target any) error {
	if text == "" {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(target); err != nil {
		return err
	}
	if strings.TrimSpace(text[decoder.InputOffset():]) != "" {
		return errors.New("more text follows the JSON value")
	}
	return nil
}
