package jobfile

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

func isTextual(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (l *loader) decodeScalar(e *entry, node *yaml.Node, text string, field Field, into reflect.Value) {
	var err error
	switch target := into.Addr().Interface().(type) {
	case *components.Secret:
		l.noteSecret(e, node, text, l.secrets.add)
		into.SetString(text)
	case *components.URL:
		l.noteSecret(e, node, text, l.secrets.addURL)
		into.SetString(text)
	case *components.Path:
		if text != "-" && text != "" && !strings.HasPrefix(text, "s3://") && !strings.HasPrefix(text, "sftp://") {
			text = absolute(l.pathStart(e, node), text)
		}
		into.SetString(text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(text))
	case *bool:
		*target, err = parseBool(text)
	default:
		if into.Kind() != reflect.String {
			err = setNumber(text, field, into)
		} else if len(field.Enum) > 0 && !slices.Contains(field.Enum, text) {
			l.settingFault(e, node, "%v", schema.Unknown(field.Key, node.Value, field.Enum))
		} else {
			into.SetString(text)
		}
	}
	if err != nil {
		l.settingFault(e, node, "%s: %q: %s", field.Key, node.Value, e.asWritten(err.Error()))
	} else if text == "" && field.Required {
		l.settingFault(e, node, "%s must not be empty", field.Key)
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("expected true or false")
}

// setNumber reads a number, duration or size, and checks the field's bounds.
func setNumber(text string, field Field, into reflect.Value) error {
	if field.Unlimited && text == "-1" && into.CanInt() {
		into.SetInt(-1)
		return nil
	}
	if err := parseNumber(text, into); err != nil {
		return err
	}
	magnitude := func(v reflect.Value) float64 { return v.Convert(reflect.TypeFor[float64]()).Float() }
	bound := reflect.New(into.Type()).Elem()
	if parseNumber(field.Min, bound) == nil && magnitude(into) < magnitude(bound) {
		if field.Unlimited {
			return fmt.Errorf("must be at least %s, or -1 for no limit", field.Min)
		}
		return fmt.Errorf("must be at least %s", field.Min)
	}
	if parseNumber(field.Max, bound) == nil && magnitude(into) > magnitude(bound) {
		return fmt.Errorf("must be at most %s", field.Max)
	}
	return nil
}

func parseNumber(text string, into reflect.Value) (err error) {
	switch target := into.Addr().Interface().(type) {
	case *time.Duration:
		*target, err = parseDuration(text)
		return err
	case *components.Size:
		*target, err = ParseSize(text)
		return err
	}
	text = strings.ReplaceAll(text, "_", "")
	if into.CanFloat() {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return errors.New("expected a number")
		}
		into.SetFloat(value)
		return nil
	}
	value, err := strconv.ParseInt(text, 10, into.Type().Bits())
	if err != nil || into.CanUint() && value < 0 {
		return errors.New("expected a whole number")
	}
	into.Set(reflect.ValueOf(value).Convert(into.Type()))
	return nil
}

var wholeDays = regexp.MustCompile(`^(\d{1,5})d$`)

func parseDuration(text string) (time.Duration, error) {
	if match := wholeDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		return time.Duration(days) * 24 * time.Hour, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("expected a duration with a unit, such as 500ms, 30s, 5m, 2h or 1d")
	}
	return duration, nil
}

var sizePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(i?))?B?$`)
})

// ParseSize reads a number of bytes with a unit, such as 64MiB.
func ParseSize(text string) (components.Size, error) {
	if match := sizePattern().FindStringSubmatch(text); match != nil {
		size, _ := strconv.ParseFloat(match[1], 64)
		base := 1000.0
		if match[3] != "" {
			base = 1024
		}
		if match[2] != "" {
			size *= math.Pow(base, float64(1+strings.Index("KMGT", strings.ToUpper(match[2]))))
		}
		if size < 1<<62 {
			return components.Size(size), nil
		}
	}
	return 0, errors.New("expected a size, such as 64KiB, 10MB or 1GiB")
}

// jsonOf writes a YAML value as JSON. Text at the top is JSON already.
func (l *loader) jsonOf(e *entry, node *yaml.Node, top bool) string {
	var parts []string
	switch node.Kind {
	case yaml.MappingNode:
		for key, value := range pairs(node) {
			parts = append(parts, jsonString(key.Value)+":"+l.jsonOf(e, value, false))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case yaml.SequenceNode:
		for _, item := range node.Content {
			parts = append(parts, l.jsonOf(e, item, false))
		}
		return "[" + strings.Join(parts, ",") + "]"
	}
	text, _ := l.text(e, node)
	isLiteral := !isQuoted(node) && json.Valid([]byte(text)) && !strings.ContainsAny(text, `"[{`)
	if top || isLiteral {
		return text
	}
	return jsonString(text)
}

func jsonString(text string) string {
	quoted, _ := json.Marshal(text) // a string always marshals
	return string(quoted)
}
