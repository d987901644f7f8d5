package talend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// keyStores returns the tls of a connection, from the job's tSetKeystore.
func (s *step) keyStores(name string) object {
	tls := newObject()
	for _, n := range s.process.Nodes {
		if n.Kind != "tSetKeystore" {
			continue
		}
		tls.set("truststore", s.sharedPath(n, "SSL_TRUSTSERVER_TRUSTSTORE"),
			"truststore_password", s.secret(n, name+"_truststore_password", "SSL_TRUSTSERVER_PASSWORD"))
		if n.on("NEED_CLIENT_AUTH") {
			tls.set("keystore", s.sharedPath(n, "SSL_KEYSTORE"),
				"keystore_password", s.secret(n, name+"_keystore_password", "SSL_KEYSTORE_PASSWORD"))
		}
	}
	return tls
}

// milliseconds returns a duration, or -1 for a negative one.
func (s *step) milliseconds(setting string) string {
	text := s.text(s.node, setting)
	switch {
	case text == "":
		return ""
	case text[0] == '-':
		return "-1"
	}
	return text + "ms"
}

// pool returns the settings of Commons Pool that differ from its defaults. They are known by the words in their names, since
// those of Talend's editions differ. Any other that has to do with a pool is refused.
func (s *step) pool() object {
	pool, evict, evicts := newObject(), newObject(), false
	for _, setting := range s.Settings {
		name := setting.Name
		has := func(words string) bool { return pattern(words).MatchString(name) }
		differs := func(into object, key, value, usual string) {
			into.set(key, map[bool]string{true: value}[value != usual])
		}
		switch {
		case !has(`POOL|EVICT|IDLE|MAX_TOTAL|MAX_WAIT`) || setting.Field == "LABEL":
		case setting.Field == "CHECK" || setting.Value == "true" || setting.Value == "false":
			evicts = evicts || s.on(name) && has(`EVICT`)
		case has(`SOFT`):
			differs(evict, "soft_min_idle_time", s.milliseconds(name), "-1")
		case has(`BETWEEN|RUNS|INTERVAL|PERIOD`):
			evict.set("every", s.milliseconds(name))
		case has(`IDLE_?TIME|EVICTABLE`):
			differs(evict, "min_idle_time", s.milliseconds(name), "1800000ms")
		case has(`WAIT`):
			differs(pool, "max_wait", s.milliseconds(name), "-1")
		case has(`MIN.*IDLE`):
			differs(pool, "min_idle", s.text(s.node, name), "0")
		case has(`MAX.*IDLE`):
			differs(pool, "max_idle", s.text(s.node, name), "8")
		case has(`MAX.*(TOTAL|ACTIVE|CONN|SIZE)`):
			differs(pool, "max_total", s.text(s.node, name), "8")
		default:
			refuse("its pool setting %s is not known; see the page on pools", name)
		}
	}
	if evicts && evict.has("every") && evict.get("every").Value != "-1" {
		pool.set("evict", evict)
	}
	return pool
}

// jms returns a connection, and the key under which its destination goes.
func (s *step) jms() (connection any, destination string) {
	url := hideInURL(s.orElse(s.text(s.node, "SERVER_URL"), "tcp://localhost:61616"), "jms")
	if provider := s.usual(s.text(s.node,
		"CONTEXT_PROVIDER")); !pattern(`^(tcp|ssl|nio|stomp\S*|failover):|^\$`).MatchString(s.usual(url)) ||
		provider != "" && !strings.Contains(strings.ToLower(provider), "activemq") {
		refuse("its provider %s needs a Java library; jobrun speaks OpenWire and STOMP, so give the broker's address for "+
			"one of those", provider)
	}
	settings, properties := newObject("type", "jms", "url", url), newObject()
	if s.on("USER_IDENTITY") {
		settings.set("username", s.text(s.node, "USER"), "password", s.secret(s.node, "jms_password", "PASS"))
	}
	for _, row := range s.rows("ADVANCED_PROPERTIES") {
		key, value := s.textOf("property", s.evaluate(row["PROPERTY"])), s.textOf("property", s.evaluate(row["VALUE"]))
		if isSecretName(key) && !strings.Contains(value, "${") {
			value = fromEnvironment("jms_password")
		}
		properties.set(key, value)
	}
	if strings.Contains(s.usual(url), "ssl") || s.on("USE_SSL") || s.on("USE_HTTPS") {
		settings.set("tls", s.keyStores("jms"))
	}
	if s.on("ENABLE_DURABLE_SUBSCRIPTION") {
		settings.set("client_id", s.text(s.node, "CLIENT_ID"))
	}
	settings.set("properties", properties, "pool", s.pool())
	if s.get("PROCESSING_MODE") != "CONTENT" {
		s.note("A raw message is a struct here, and no Java object.")
	}
	return s.connection("jms", settings), strings.ToLower(cmp.Or(s.get("MSGTYPE"), "topic"))
}

// destination leaves out the prefix by which ActiveMQ's JNDI makes a destination of a name.
func (s *step) destination(setting string) string {
	name := s.template("destination", s.get(setting), asItIs)
	plain := pattern(`^dynamic(Queues|Topics)/`).ReplaceAllString(name, "")
	if s.on("USE_JNDI_LOOKUP") && plain == name {
		s.note("Talend looked this name up in JNDI; give the connection a jndi file if the destination has another.")
	}
	return s.orElse(plain, "unset")
}

func (s *step) writeJMS() {
	connection, key := s.jms()
	mode, column := "raw", "message"
	if s.get("PROCESSING_MODE") == "CONTENT" {
		mode, column = "content", "messageContent"
	}
	must(s.in.value(column))
	s.sinks = append(s.sinks, s.node)
	s.add(s.name, "jms_output", s.in, "connection", connection, key, s.destination("TO"), "mode", mode,
		"delivery", map[bool]string{true: "non_persistent"}[strings.Contains(s.get("DELIVERY_MODE"), "NON")])
	s.give(s.in, "FLOW")
}

func (s *step) readJMS() {
	connection, key := s.jms()
	stop := newObject()
	if seconds := s.text(s.node, "TIMEOUT"); seconds != "" && seconds[0] != '-' && seconds != "0" {
		stop.set("idle", seconds+"s")
	}
	if rows := s.text(s.node, "MAX_MSG"); !strings.HasPrefix(rows, "-") {
		stop.set("rows", rows)
	}
	mode, columns := "raw", []column{{Name: "message", Nullable: true}}
	if s.get("PROCESSING_MODE") == "CONTENT" {
		mode, columns = "content", []column{{Name: "messageContent", Type: "id_String", Nullable: true}}
	}
	durable := ""
	if s.on("ENABLE_DURABLE_SUBSCRIPTION") {
		durable = s.text(s.node, "SUBSCRIBER_NAME")
	}
	s.sources = append(s.sources, s.node)
	input := s.then(flow{}, s.name, "jms_input", "connection", connection, key, s.destination("FROM"), "durable", durable,
		"selector", s.text(s.node, "MSG_SELECTOR"), "mode", mode, "stop", stop)
	s.give(input.with(columns), "FLOW")
}

func (s *step) kafka(properties string) any {
	n := s.owner(s.node)
	refuseOptions(n, "USE_KRB", "USE_SCHEMA_REGISTRY")
	if len(s.rows(properties)) > 0 {
		refuse("it has properties for Kafka's Java client; put them into a client.properties file, and name that in the " +
			"connection")
	}
	settings := newObject("type", "kafka",
		"url", oneOrList(strings.Split(strings.ReplaceAll(s.orElse(s.text(n, "BROKER_LIST"), "localhost:9092"), " ", ""), ",")))
	if n.on("USE_HTTPS") {
		settings.set("tls", s.keyStores("kafka"))
	}
	return s.connection("kafka", settings)
}

func (s *step) readKafka() {
	refuseOptions(s.node, "RESET_OFFSET", "CUSTOM_ENCODING")
	s.get("AUTO_COMMIT_OFFSET", "KAFKA_DUAL_COMMIT_CHECK", "SAVE_OFFSET")
	stop, metadata := newObject(), newObject()
	for _, limit := range [...][3]string{{"BATCH_MAX_SIZE", "rows", ""}, {"BATCH_MAX_DURATION", "after", "ms"},
		{"BATCH_MESSAGE_TIMEOUT", "idle", "ms"}} {
		if s.on("USE_" + limit[0]) {
			stop.set(limit[1], s.text(s.node, limit[0])+limit[2])
		}
	}
	columns := s.columns()
	if len(columns) == 0 || len(columns) > 2 || len(columns) == 2 && columns[1].javaType() != java.Long {
		refuse("it gives more than a message's value and offset; name the other parts under metadata")
	} else if len(columns) == 2 {
		metadata.set(columns[1].Name, "offset")
	}
	startsLate := slices.Contains([]string{"LATEST", "LARGEST"},
		strings.ToUpper(s.get("AUTO_OFFSET_RESET_NEW", "AUTO_OFFSET_RESET")))
	s.sources = append(s.sources, s.node)
	input := s.then(flow{}, s.name, "kafka_input", "connection", s.kafka("KAFKA_CONSUMER_PROPERTIES"),
		"topic", s.orElse(s.text(s.node, "KAFKA_TOPIC"), "unset"),
		"group", s.text(s.node, "GROUP_ID"), "start_at", map[bool]string{true: "new"}[startsLate], "format", "raw",
		"schema", declared(columns[:1], nil), "metadata", metadata, "stop", stop)
	s.give(input.with(columns), "FLOW")
}

func (s *step) writeKafka() {
	if len(s.in.columns) != 1 {
		refuse("it sends more than a message's value; give key and headers as expressions")
	}
	compression := ""
	if s.on("COMPRESS") {
		compression = strings.ToLower(s.get("COMPRESSION"))
	}
	s.sinks = append(s.sinks, s.node)
	name := s.add(s.name, "kafka_output", s.in, "connection", s.kafka("KAFKA_PRODUCER_PROPERTIES"),
		"topic", s.orElse(s.template("topic", s.get("KAFKA_TOPIC"), asItIs), "unset"), "format", "raw",
		"compression", compression)
	s.give(s.in, "FLOW")
	s.tolerate(!s.off("DIE_ON_ERROR"), name)
}
