package jobfile

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

// Secrets are the passwords and tokens of a job. Components keep them out of their own
// messages; masking catches the libraries and servers that echo them.
type Secrets struct {
	mu    sync.RWMutex // a rotated password is added while the job runs
	texts []string     // the longest first
}

// noteSecret has a setting masked, and lets its connection read it again.
func (l *loader) noteSecret(e *entry, node *yaml.Node, text string, mask func(string)) {
	mask(text)
	if text == node.Value {
		return
	}
	if e.rotating == nil {
		e.rotating = map[string]func() string{}
	}
	e.rotating[text] = func() string {
		present, err := l.expandAgain(node.Value)
		if err != nil {
			return text
		}
		mask(present)
		return present
	}
}

// reread returns a setting with the files in it read again.
func (e *entry) reread(setting string) string {
	if present := e.rotating[setting]; present != nil {
		return present()
	}
	return setting
}

var urlCredentials = regexp.MustCompile(`://([^:/@]*)(?::([^@]*))?@|(?i)password=([^&\s]*)`)

func (s *Secrets) add(secret string) {
	if len(secret) < 2 {
		return // such as the virtual host "/" among a connection's properties, which would garble every path
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.texts, secret) {
		return
	}
	quoted := strconv.Quote(secret)
	for _, form := range []string{secret, url.QueryEscape(secret), quoted[1 : len(quoted)-1]} {
		s.texts = appendNew(s.texts, form)
	}
	slices.SortFunc(s.texts, func(a, b string) int { return len(b) - len(a) })
}

var databaseURL = regexp.MustCompile(`^(jdbc:|postgres|mysql|mariadb)`)

func (s *Secrets) addURL(address string) {
	if !strings.Contains(address, "://") {
		address = "://" + address
	}
	for _, match := range urlCredentials.FindAllStringSubmatch(address, -1) {
		secret := match[2] + match[3]
		if secret == "" && !databaseURL.MatchString(address) {
			secret = match[1] // to a broker, a lone user is a token
		}
		s.add(secret)
		if plain, err := url.PathUnescape(secret); err == nil {
			s.add(plain)
		}
	}
}

// Adopt adds the secrets of another job, such as one that this job runs.
func (s *Secrets) Adopt(other *Secrets) {
	other.mu.RLock()
	defer other.mu.RUnlock()
	for _, text := range other.texts {
		s.add(text)
	}
}

// Mask hides every secret that stands in text as a word of its own.
func (s *Secrets) Mask(text string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, secret := range s.texts {
		text = replaceWord(text, secret, components.Mask)
	}
	return text
}

var secretSetting = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)((?:pas+w\w*|pass|pwd|token|secret|auth_key|nkey)"?\s*:\s*)("[^"]*"|'[^']*'|\S.*?)(\s*(?:,\s*"?[\w.]+"?:\s|}+\s*(?:,|$)|$))`)
})

// onlyVariable matches a value that only says where the secret is.
var onlyVariable = regexp.MustCompile(`^["']?\$\{(env:\w+|file:[^}]+|\w+)\}`)

// maskLine hides secrets in a line of the file, also where a fault kept them from being read.
func (s *Secrets) maskLine(line string) string {
	return s.Mask(secretSetting().ReplaceAllStringFunc(components.URL(line).String(), func(setting string) string {
		parts := secretSetting().FindStringSubmatch(setting)
		if onlyVariable.MatchString(parts[2] + parts[3]) {
			return setting
		}
		return parts[1] + components.Mask + parts[3]
	}))
}

// withinSecret reports whether a column lies in a secret that is written out. What a message quotes from there is secret too.
func withinSecret(line string, column int) bool {
	for _, match := range secretSetting().FindAllStringSubmatchIndex(line, -1) {
		start, end := utf8.RuneCountInString(line[:match[4]]), utf8.RuneCountInString(line[:match[5]])
		if start < column && column <= end && !onlyVariable.MatchString(line[match[4]:]) {
			return true
		}
	}
	return false
}

var quotedText = regexp.MustCompile(`"[^"]*"|\$\{env:[^}]*\}`)

// replaceWord leaves alone a match inside a longer word, or a short password would garble every message.
func replaceWord(text, word, with string) string {
	var out strings.Builder
	for {
		i := strings.Index(text, word)
		if i < 0 {
			return out.String() + text
		}
		end := i + len(word)
		joined := i > 0 && isWordByte(text[i-1]) && isWordByte(word[0]) ||
			end < len(text) && isWordByte(text[end]) && isWordByte(text[end-1])
		if joined {
			out.WriteString(text[:end])
		} else {
			out.WriteString(text[:i] + with)
		}
		text = text[end:]
	}
}

func isWordByte(b byte) bool {
	return b == '_' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
}
