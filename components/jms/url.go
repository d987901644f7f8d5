package jms

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
)

// server is one broker of a connection, with what its URL says.
type server struct {
	protocol protocol
	address  string // host:port
	secure   bool

	user, password, clientID string
	compress                 bool
	// These are zero unless an option gives them. A negative silence has no limit.
	prefetch                int
	silence, connectTimeout time.Duration
}

// parseServers reads a URL, or the several inside ActiveMQ's failover:(a,b) or Artemis's (a,b).
func parseServers(text components.URL) ([]server, error) {
	list, failover := strings.CutPrefix(strings.TrimSpace(string(text)), "failover:")
	urls, options := []string{list}, ""
	if failover || strings.HasPrefix(list, "(") {
		list = strings.TrimPrefix(list, "//")
		if end := strings.LastIndexByte(list, ')'); strings.HasPrefix(list, "(") && end > 0 {
			list, options = list[1:end], strings.TrimPrefix(list[end+1:], "?")
		}
		urls = strings.Split(list, ",")
	}
	var servers []server
	for _, one := range urls {
		if last := len(servers) - 1; last >= 0 && !strings.Contains(one, "://") && strings.Contains(list, "?") {
			continue // the rest of an option that is a list, such as enabledProtocols
		}
		s, err := parseServer(strings.TrimSpace(one))
		if err == nil {
			err = s.takeOptions(options)
		}
		if err != nil {
			return nil, err
		}
		servers = append(servers, s)
	}
	return servers, nil
}

// parseServer never quotes the URL, which may hold a password.
func parseServer(text string) (server, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return server{}, errors.New("this is not a URL such as tcp://localhost:61616; " +
			"write a password with special characters under password")
	}
	s, port := server{user: u.User.Username()}, "61616"
	s.password, _ = u.User.Password()
	switch u.Scheme {
	case "tcp", "nio", "auto", "auto+nio":
		s.protocol = overOpenWire
	case "ssl", "nio+ssl", "auto+ssl", "auto+nio+ssl":
		s.protocol, s.secure, port = overOpenWire, true, "61617"
	case "stomp", "stomp+nio":
		port = "61613"
	case "stomp+ssl", "stomp+nio+ssl":
		s.secure, port = true, "61614"
	case "tibjmsnaming":
		return server{}, errors.New("tibjmsnaming:// is TIBCO EMS's own protocol, which only TIBCO's libraries speak; " + emsAdvice)
	default:
		return server{}, fmt.Errorf("jobrun reaches JMS brokers through OpenWire or STOMP, not %s://; "+
			"use a URL such as tcp://HOST:61616 or stomp://HOST:61613", u.Scheme)
	}
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" && s.protocol == overSTOMP {
		return server{}, errors.New("this URL ends with its port; " +
			"see connect_timeout, heart_beat and properties (host names a virtual host) for what stood after it")
	}
	s.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return s, s.takeOptions(u.RawQuery)
}

const emsAdvice = "for TIBCO EMS, use eftl_input and eftl_output with an eFTL channel, or a bridge to another broker"

// tuningOptions change only how a Java client gets its work done, so they mean nothing here.
// Of those that end with a dot, any option that starts so is meant. Case does not count.
var tuningOptions = strings.Fields(`
	randomize initialReconnectDelay maxReconnectDelay useExponentialBackOff reconnectDelayExponent backOffMultiplier
	maxReconnectAttempts startupMaxReconnectAttempts warnAfterReconnectAttempts timeout backup backupPoolSize priorityBackup
	priorityURIs trackMessages maxCacheSize updateURIsSupported updateURIsURL reconnectSupported
	wireFormat. socket. transport. soTimeout soWriteTimeout soLinger keepAlive tcpNoDelay daemon trace useInactivityMonitor
	useKeepAlive socketBufferSize ioBufferSize closeAsync threadName useLocalHost maximumConnections verifyHostName
	jms.prefetchPolicy. jms.redeliveryPolicy. jms.blobTransferPolicy. jms.useAsyncSend jms.alwaysSyncSend jms.dispatchAsync
	jms.alwaysSessionAsync jms.optimizeAcknowledge jms.optimizeAcknowledgeTimeOut jms.optimizedMessageDispatch
	jms.copyMessageOnSend jms.watchTopicAdvisories jms.producerWindowSize jms.sendTimeout jms.closeTimeout
	jms.connectResponseTimeout jms.sendAcksAsync jms.checkForDuplicates jms.nonBlockingRedelivery jms.messagePrioritySupported
	jms.objectMessageSerializationDefered jms.trustAllPackages jms.trustedPackages jms.useDedicatedTaskRunner
	jms.clientIDPrefix jms.connectionIDPrefix jms.statsEnabled jms.disableTimeStampsByDefault jms.nestedMapAndListEnabled
	ha type reconnectAttempts initialConnectAttempts retryInterval retryIntervalMultiplier maxRetryInterval failoverAttempts
	failoverOnInitialConnection useTopologyForLoadBalancing consumerWindowSize producerWindowSize confirmationWindowSize
	connectionTTL clientFailureCheckPeriod callTimeout callFailoverTimeout blockOnDurableSend blockOnNonDurableSend
	blockOnAcknowledge minLargeMessageSize compressLargeMessages cacheDestinations protocols useEpoll verifyHost
	enabledProtocols enabledCipherSuites`)

// takeOptions reads the options of ActiveMQ's and Artemis's Java clients. It never quotes a value.
func (s *server) takeOptions(query string) error {
	afterPassword := false
	for _, option := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, escaped, _ := strings.Cut(option, "=")
		value, err := url.QueryUnescape(escaped)
		if err == nil {
			err = s.takeOption(strings.ToLower(strings.TrimPrefix(name, "nested.")), value)
		}
		switch {
		case err != nil && (afterPassword || strings.Contains(name, "@")): // the name may be the rest of a password
			return errors.New("the URL has an option that it cannot take after its password; " +
				"write a password with special characters under password")
		case errors.As(err, new(url.EscapeError)) || errors.As(err, new(*strconv.NumError)):
			return fmt.Errorf("the URL's option %s has a value that it cannot take", name)
		case err != nil:
			return fmt.Errorf("the URL's option %s %w", name, err)
		}
		afterPassword = afterPassword || strings.HasSuffix(strings.ToLower(name), "password")
	}
	return nil
}

func (s *server) takeOption(name, value string) (err error) {
	millis := func() time.Duration {
		var n int64
		n, err = strconv.ParseInt(value, 10, 32)
		return time.Duration(n) * time.Millisecond
	}
	switch name {
	case "amp": // what is left of &amp; in a URL from an XML file
	case "jms.username", "user":
		s.user = value
	case "jms.password", "password":
		s.password = value
	case "jms.clientid", "clientid":
		s.clientID = value
	case "jms.usecompression":
		s.compress, err = strconv.ParseBool(value)
	case "sslenabled":
		var secure bool
		secure, err = strconv.ParseBool(value)
		s.secure = s.secure || secure
	case "jms.prefetchpolicy.all", "jms.prefetchpolicy.queueprefetch":
		s.prefetch, err = strconv.Atoi(value)
		s.prefetch = min(max(s.prefetch, 1), maxPrefetch)
	case "wireformat.maxinactivityduration":
		s.silence = cmp.Or(millis(), -1)
	case "connectiontimeout":
		s.connectTimeout = max(0, millis())
	case "truststorepath", "truststorepassword", "keystorepath", "keystorepassword", "trustall":
		return errors.New("belongs under tls, which takes a truststore and a keystore; servers are always verified")
	case "jms.exclusiveconsumer":
		return errors.New("belongs to the input, as exclusive: true")
	default:
		if !slices.ContainsFunc(tuningOptions, func(known string) bool {
			return strings.EqualFold(known, name) || strings.HasSuffix(known, ".") && strings.HasPrefix(name, strings.ToLower(known))
		}) {
			return errors.New("is not known, and may mean something that jobrun would not do; remove it")
		}
	}
	return err
}
