package reference

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

type object = map[string]any

// scalar takes any single value, since settings are read from their source text.
var scalar = object{"type": []string{"string", "number", "boolean", "null"}}

// variable takes a value that is not known until the job is loaded.
var variable = object{"type": "string", "pattern": `\$\{`}

func anyOf(choices ...any) object { return object{"anyOf": choices} }

func ref(name string) object { return object{"$ref": "#/definitions/" + name} }

func mappingOf(values any) object { return object{"type": "object", "additionalProperties": values} }

// JSONSchema describes job files for completion and checking in editors.
func JSONSchema(types []components.Type) ([]byte, error) {
	job := objectSchema(jobfile.Fields(reflect.TypeFor[jobfile.Settings]()))
	subjob := objectSchema(slices.Concat(jobfile.Fields(reflect.TypeFor[jobfile.Subjob]()), jobfile.OwnSettings()))
	text := anyOf(object{"type": "string"}, object{"type": "array", "items": scalar})
	maps.Copy(subjob["properties"].(object), object{
		"components": mappingOf(ref("component")), "connection": anyOf(object{"type": "string"}, ref("connection")),
		"sql": text, "query": text, "command": text, "for_each": anyOf(text, object{"type": "object"}),
	})
	job["properties"].(object)["include"] = text
	param := anyOf(scalar, object{"type": "array", "items": scalar}, object{"type": "object", "required": []string{"expr"}})
	sections := object{"subjobs": ref("subjob"), "on_failure": ref("subjob"), "finally": ref("subjob"),
		"params": param, "schemas": ref("columnType"), "connections": ref("connection"), "components": ref("component")}
	for key, entry := range sections {
		property := job["properties"].(object)[key].(object)
		property["additionalProperties"] = entry
	}
	job["$schema"], job["title"] = "http://json-schema.org/draft-07/schema#", "jobrun job"
	job["definitions"] = object{
		"component":  byType(slices.Concat(inGroup(types, inputs), inGroup(types, transforms), inGroup(types, outputs))),
		"subjob":     subjob,
		"connection": byType(inGroup(types, connections)),
		"columnType": anyOf(
			object{"type": "string", "examples": []string{"string", "long", "int", "double", "boolean", "timestamp", "date", "decimal(12,2)", "list<string>"}},
			mappingOf(ref("columnType")),
			object{"type": "array", "items": ref("columnType"), "minItems": 1, "maxItems": 1}),
	}
	return json.MarshalIndent(job, "", "  ")
}

// byType picks an entry's keys by its type.
func byType(types []components.Type) object {
	var names []string
	var cases []any
	for _, t := range types {
		own := append([]string{t.Name}, t.Aliases...)
		settings := objectSchema(allFields(t))
		settings["description"], settings["properties"].(object)["type"] = t.Doc, true
		names = append(names, own...)
		cases = append(cases, object{"if": object{"required": []string{"type"}, "properties": object{"type": object{"enum": own}}}, "then": settings})
	}
	return object{"type": "object", "required": []string{"type"}, "properties": object{"type": object{"enum": names}}, "allOf": cases}
}

func objectSchema(fields []jobfile.Field) object {
	properties, required := object{}, []string{}
	for _, field := range fields {
		fields = slices.Concat(fields, field.Outliers())
	}
	for _, field := range fields {
		property := object{"description": field.Doc}
		for key, part := range valueSchema(field, valueOf(field.Type)) {
			property[key] = part
		}
		if field.Default != "" {
			property["default"] = field.Default
			if json.Valid([]byte(field.Default)) {
				property["default"] = json.RawMessage(field.Default)
			}
		}
		properties[field.Key] = property
		if field.Required {
			required = append(required, field.Key)
		}
	}
	return object{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

func valueSchema(field jobfile.Field, v value) object {
	switch {
	case v.fields != nil:
		short := slices.IndexFunc(v.fields, func(f jobfile.Field) bool { return f.Short })
		if short < 0 {
			return objectSchema(v.fields)
		}
		word := v.fields[short]
		if word.Type.Kind() == reflect.Bool {
			word.Enum = []string{word.Key}
		}
		return anyOf(objectSchema(v.fields), valueSchema(word, value{kind: "text"}))
	case field.List && v.element != nil:
		return anyOf(mappingOf(scalar), object{"type": "array"}, scalar)
	case v.kind == "list":
		element := valueSchema(field, *v.element)
		return anyOf(element, object{"type": "array", "items": element})
	case v.element != nil:
		return mappingOf(valueSchema(field, *v.element))
	case len(field.Enum) > 0:
		return anyOf(object{"enum": field.Enum}, variable)
	}
	switch v.kind {
	case "boolean", "integer", "number":
		return anyOf(object{"type": v.kind}, variable)
	case "connection":
		return anyOf(object{"type": "string"}, ref("connection"))
	case "schema":
		return anyOf(object{"type": "string"}, mappingOf(ref("columnType")))
	case "link":
		return anyOf(scalar, object{"type": "array", "items": scalar})
	case "mapping":
		return object{"type": "object"}
	case "mapping or JSON":
		return object{"type": []string{"object", "string"}}
	}
	return scalar
}
