package talend

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// template returns Java as text in which {{...}} stands for what each row gives.
func (s *step) template(wanted, source string, escape func(string) string) string {
	if java.IsBlank(source) {
		return ""
	}
	var text strings.Builder
	for _, piece := range s.pieces(must(s.scopeOf(s.in, s.row).Translate(source))) {
		if constant, ok := piece.Constant(); ok {
			text.WriteString(literal(escape(constant)))
		} else if piece.Changes < java.EachRow && escape(" ") == " " && !strings.Contains(piece.SQL, "now()") {
			text.WriteString("${" + s.param(wanted, piece) + "}")
		} else {
			text.WriteString("{{" + piece.SQL + "}}")
		}
	}
	return text.String()
}

func asItIs(text string) string { return text }

// call is an HTTP request that is being translated.
type call struct {
	name, path          string
	connection, headers object
}

// newCall splits an address into the url of a connection and a path.
func (s *step) newCall(address string) *call {
	base := pattern(`^(\w+://)?([^/?{$]|\$\{\w+\})+`).FindString(address)
	if base == "" {
		refuse("its server changes from row to row; a connection has one url")
	}
	host := pattern(`^\w+://([^@/]*@)?|^www\.|[:/].*`).ReplaceAllString(s.usual(base), "")
	c := &call{name: cmp.Or(plainName(host), plainName(base)), headers: newObject()}
	c.path = hideInURL(strings.TrimPrefix(address[len(base):], "/"), c.name)
	c.connection = newObject("type", "http", "url", hideInURL(s.orElse(base, "http://unset.invalid"), c.name))
	return c
}

// addHeader puts a header that seems secret into the connection, where it is masked.
func (s *step) addHeader(c *call, nameSource, valueSource string) {
	name, ok := s.evaluate(nameSource).Constant()
	if !ok {
		refuse("the name of a header must be a constant")
	}
	value := s.template("header", valueSource, asItIs)
	if isSecretName(name) || strings.HasSuffix(strings.ToLower(name), "key") || strings.EqualFold(name, "cookie") {
		if !strings.Contains(value, "${") && !strings.Contains(value, "{{") {
			value = fromEnvironment(c.name + "_" + name)
		}
		if !strings.Contains(value, "{{") {
			if !c.connection.has("headers") {
				c.connection.set("headers", newObject(name, value))
			}
			object{c.connection.get("headers")}.set(name, value)
			return
		}
	}
	c.headers.set(name, value)
}

// send makes a request for each row, or one if there are no rows, and gives the answer's text to some columns.
func (s *step) send(c *call, method, body string, timeout int, answers ...string) {
	in := s.in
	if s.row == "" {
		in = s.then(flow{}, s.name+"_once", "generate", "rows", 1, "columns", newObject("n", "n"))
	}
	settings := []any{"path", c.path, "method", strings.TrimPrefix(method, "POST"), "headers", c.headers}
	if method != "GET" && method != "DELETE" {
		in = s.then(in, s.name+"_body", "map", "add", newObject("body_", body))
		settings = append(settings, "format", "raw", "columns", "body_")
	}
	links := s.linked("RESPONSE", "FLOW")
	c.connection.set("response_timeout", fmt.Sprintf("%ds", timeout+1))
	connection := s.connection(c.name, c.connection)
	if len(links) == 0 && method != "GET" {
		s.tolerate(!s.off("DIE_ON_ERROR"),
			s.add(s.name, "http_output", in, append([]any{"connection", connection}, settings...)...))
		return
	}
	settings = append(settings, "reply_format", "raw", "schema", newObject("answer_", "string"),
		"timeout", fmt.Sprintf("%ds", timeout), "concurrency", 1)
	out := s.then(in, s.name, "request", append([]any{"connection", connection}, settings...)...)
	s.tolerate(!s.off("DIE_ON_ERROR"), out.from[0])
	for _, l := range links {
		values := map[string]java.Value{"statusCode": {SQL: "200", Type: java.Int}}
		for _, name := range answers {
			values[name] = java.Value{SQL: "answer_", Type: java.String, Nullable: true}
		}
		if _, has := findColumn(l.columns(), "statusCode"); has {
			s.note("Only a successful answer comes here, and statusCode is 200 for any of those.")
		}
		s.flows[l] = s.fill(out.with(namedColumns([]string{"answer_"})), "_answer", l.columns(), values)
	}
	for _, l := range s.linked("FAULT", "ERROR") {
		s.note("A refused request has the answer within its reason, and no status code.")
		reason := java.Value{SQL: "reason", Type: java.String}
		s.flows[l] = s.fill(out.port("reject").with(nil), "_faults", l.columns(), map[string]java.Value{"errorMessage": reason})
	}
}

func (s *step) restClient() {
	refuseOptions(s.node, "USE_PROXY", "SERVICE_LOCATOR")
	s.get("CONVERT_RESPONSE_TO_DOM", "UNWRAP_JSON_REQUEST", "WRAP_JSON_RESPONSE", "FOLLOW_REDIRECTS", "DISABLE_CHUNKED_ENCODING")
	address := s.template("url", s.get("URL"), asItIs)
	if path := s.template("path", s.get("PATH"), asItIs); path != "" {
		address = strings.TrimSuffix(address, "/") + "/" + strings.TrimPrefix(path, "/")
	}
	for _, row := range s.rows("QUERY") {
		address += map[bool]string{true: "&", false: "?"}[strings.Contains(address, "?")] +
			s.template("key", row["NAME"], url.QueryEscape) + "=" + s.template("value", row["VALUE"], url.QueryEscape)
	}
	c, method, body := s.newCall(address), cmp.Or(s.get("METHOD"), "GET"), "''"
	switch kind := s.get("AUTH_TYPE"); {
	case !s.on("NEED_AUTH"):
	case kind == "BASIC":
		c.connection.set("username", s.text(s.node, "AUTH_USERNAME"),
			"password", s.secret(s.node, c.name+"_password", "AUTH_PASSWORD"))
	case strings.Contains(kind, "BEARER"):
		c.connection.set("token", s.secret(s.node, c.name+"_token", "AUTH_BEARER_TOKEN"))
	default:
		refuse("its login by %s has no counterpart here; an http connection has basic authentication, tokens and OAuth 2", kind)
	}
	if accepted := s.get("ACCEPT_TYPE"); accepted != "*/*" {
		c.headers.set("Accept", accepted)
	}
	if s.row != "" && method != "GET" && method != "DELETE" {
		text, has := findColumn(s.in.columns, "string")
		if !has {
			refuse("its body is a Document; make the text with serialize, and send that with the format raw")
		}
		body = text.value(text.Name).SQL
		c.headers.set("Content-Type", s.get("CONTENT_TYPE"))
	}
	for _, row := range s.rows("HEADERS") {
		s.addHeader(c, row["NAME"], row["VALUE"])
	}
	answers := []string{"string"}
	if s.on("CONVERT_RESPONSE_TO_DOM") && !strings.Contains(s.get("ACCEPT_TYPE"), "json") {
		answers = append(answers, "body")
	} else if s.on("CONVERT_RESPONSE_TO_DOM") && len(s.linked("RESPONSE")) > 0 {
		s.note("Talend turned the JSON of the answer into XML, as body; here body has the JSON.")
		answers = append(answers, "body")
	}
	s.send(c, method, body, cmp.Or(max(s.count(s.node, "RECEIVE_TIMEOUT"), 0), 3600), answers...)
}

func (s *step) httpRequest() {
	refuseOptions(s.node, "OUT_TO_FILE")
	if s.text(s.node, "POST_PARAMS_FROM_FILE") != "" && s.get("METHOD_CHOSED") == "POST" {
		refuse("it posts a file; read that with a file_input, and send it with http_output")
	}
	c := s.newCall(s.template("url", s.get("URI"), asItIs))
	if s.on("NEED_AUTHENTICATION") {
		c.connection.set("username", s.text(s.node, "USR"), "password", s.secret(s.node, c.name+"_password", "PWD"))
	}
	for _, row := range s.rows("HEADERS") {
		s.addHeader(c, row["HEADER_NAME"], row["HEADER_VALUE"])
	}
	s.send(c, cmp.Or(s.get("METHOD_CHOSED"), "GET"), "''", 3600, "ResponseContent")
}
