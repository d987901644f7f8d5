package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"

	"github.com/jobrun/jobrun/components"
)

// clientProperties is the configuration file of a Java client. Only what says how to connect is read from it.
type clientProperties map[string]string

func readProperties(path components.Path) (clientProperties, error) {
	data, err := os.ReadFile(string(path))
	if err != nil {
		return nil, err
	}
	loaded, err := (&properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}).LoadBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Java properties file", path) // the cause could quote a password
	}
	file := clientProperties{}
	for key, value := range loaded.Map() {
		file[key] = strings.TrimSpace(value)
	}
	return file, nil
}

var (
	loginOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))`)
	escaped     = regexp.MustCompile(`\\(.)`)
)

// loginOptions returns the options of the JAAS login module, or librdkafka's keys for the same.
func (f clientProperties) loginOptions() map[string]string {
	options := map[string]string{"username": f["sasl.username"], "password": f["sasl.password"]}
	for _, match := range loginOption.FindAllStringSubmatch(f["sasl.jaas.config"], -1) {
		options[match[1]] = escaped.ReplaceAllString(match[2]+match[3], "$1") + match[4]
	}
	return options
}

// takeProperties fills the settings that the job has left out.
func (c *Connection) takeProperties() error {
	file, err := readProperties(c.Properties)
	if err != nil {
		return err
	}
	if servers := file["bootstrap.servers"]; servers != "" && len(c.URLs) == 0 {
		c.URLs = []components.URL{components.URL(servers)}
	}
	c.ClientID = cmp.Or(c.ClientID, file["client.id"])
	protocol := strings.ToUpper(cmp.Or(file["security.protocol"], "PLAINTEXT"))
	if !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return fmt.Errorf("security.protocol is %s, and not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
	if strings.HasSuffix(protocol, "SSL") && c.TLS == nil {
		if err := c.takeStores(file); err != nil {
			return err
		}
	}
	if strings.HasPrefix(protocol, "SASL") {
		return c.takeLogin(file)
	}
	return nil
}

func (c *Connection) takeStores(file clientProperties) error {
	for _, key := range []string{"ssl.truststore.certificates", "ssl.keystore.key", "ssl.keystore.certificate.chain"} {
		if file[key] != "" {
			return fmt.Errorf("%s is not read; save that PEM text as a file, and name it under tls", key)
		}
	}
	path := func(keys ...string) components.Path {
		name := cmp.Or(file[keys[0]], file[keys[len(keys)-1]])
		if name != "" && !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(string(c.Properties)), name)
		}
		return components.Path(name)
	}
	c.secure, c.TLS = true, &components.TLS{
		Truststore:         path("ssl.truststore.location", "ssl.ca.location"),
		TruststorePassword: components.Secret(file["ssl.truststore.password"]),
		Keystore:           path("ssl.keystore.location", "ssl.certificate.location"),
		KeystorePassword:   components.Secret(file["ssl.keystore.password"]),
		Key:                path("ssl.key.location"),
		KeyPassword:        components.Secret(file["ssl.key.password"]),
	}
	return nil
}

func (c *Connection) takeLogin(file clientProperties) error {
	// Java's default is Kerberos.
	c.SASL = cmp.Or(c.SASL, strings.ToLower(cmp.Or(file["sasl.mechanism"], file["sasl.mechanisms"], "GSSAPI")))
	options := file.loginOptions()
	switch {
	case !slices.Contains([]string{"plain", "scram-sha-256", "scram-sha-512", oauthBearer}, c.SASL):
		return fmt.Errorf("sasl.mechanism is %s; jobrun has PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER",
			strings.ToUpper(c.SASL))
	case c.hasLogin():
	case c.SASL != oauthBearer && (options["username"] == "" || options["password"] == ""):
		return errors.New("sasl.jaas.config has no username and password; add them there, or to the connection")
	case c.SASL != oauthBearer:
		c.Username, c.Password, c.loginInFile = options["username"], components.Secret(options["password"]), true
	default:
		return c.takeGrant(file, options)
	}
	return nil
}

func (c *Connection) takeGrant(file clientProperties, options map[string]string) error {
	const prefix = "sasl.oauthbearer."
	c.OAuth2 = &OAuth2{
		TokenURL:     components.URL(file[prefix+"token.endpoint.url"]),
		ClientID:     cmp.Or(file[prefix+"client.credentials.client.id"], options["clientId"]),
		ClientSecret: components.Secret(cmp.Or(file[prefix+"client.credentials.client.secret"], options["clientSecret"])),
		Scopes:       strings.Fields(cmp.Or(file[prefix+"scope"], options["scope"])),
	}
	for key, value := range options {
		if name, ok := strings.CutPrefix(key, "extension_"); ok {
			c.OAuth2.Extensions = append(c.OAuth2.Extensions, components.Entry[string]{Key: name, Value: value})
		}
	}
	if !strings.HasPrefix(string(c.OAuth2.TokenURL), "http") || c.OAuth2.ClientID == "" || c.OAuth2.ClientSecret == "" {
		return errors.New("OAUTHBEARER needs an HTTP address in " + prefix + "token.endpoint.url, " +
			"and clientId and clientSecret in sasl.jaas.config; or give the connection a token")
	}
	return nil
}
