package talend

import (
	"strings"
)

const secretWords = `(?i:passw|passphrase|pwd|mdp|secret|token\b|api[_-]?key|access[_-]?key|credential|authorization|` +
	`contrase|senha|mot[ _]?de[ _]?passe|kennwort|(?:_|\b)pass\b)`

// userInURL is what stands before the password in a URL, also in one of Oracle's.
const userInURL = `://[^/:@\s]+:|jdbc:oracle:\w+:[^/:@\s]+/`

func isSecretName(name string) bool {
	return pattern(secretWords+`|[a-z]Pass$`).MatchString(name) && !pattern(`(?i)(url|path|file|dir|folder)$`).MatchString(name)
}

func (s *setting) isSecret() bool {
	return strings.Contains(s.Field, "PASSWORD") || s.Field != "CHECK" && isSecretName(s.Name) ||
		strings.HasPrefix(s.Value, "enc:")
}

// fromEnvironment stands for a secret. It is empty if the variable is not set, so that a job can be checked without it.
func fromEnvironment(name string) string {
	name = strings.Trim(pattern(`[^A-Z0-9]+`).ReplaceAllString(strings.ToUpper(name), "_"), "_")
	return "${env:" + name + ":-}"
}

// survey notes the contexts that serve as paths or passwords, and the passwords that old items have in plain text.
func (p *project) survey() {
	const shortest = 6 // a shorter one would be found in ordinary words
	var plain []string
	for _, it := range p.jobs {
		if it.process == nil {
			continue
		}
		for _, v := range it.process.defaults().Variables {
			p.secretVariables[v.Name] = p.secretVariables[v.Name] || v.Type == "id_Password"
		}
		for _, n := range it.process.Nodes {
			for _, s := range n.Settings {
				isPath := s.Field == "FILE" || s.Field == "DIRECTORY" || s.Name == "FILENAME" || s.Name == "DIRECTORY"
				if !isPath && !s.isSecret() {
					continue
				}
				for _, match := range pattern(`\bcontext\.(\w+)`).FindAllStringSubmatch(s.Value, -1) {
					p.secretVariables[match[1]] = p.secretVariables[match[1]] || !isPath
					p.pathVariables[match[1]] = p.pathVariables[match[1]] || isPath
				}
				if text := strings.Trim(s.Value, `"`); !isPath && len(text) >= shortest && len(text) == len(s.Value)-2 {
					plain = append(plain, `"`+text+`"`, `"…"`)
				}
			}
		}
	}
	p.plainSecrets = strings.NewReplacer(plain...)
}

// hideInURL puts variables in place of the secrets within a URL or a list of properties.
func hideInURL(text, owner string) string {
	text = pattern(`(`+userInURL+`)[^/@\s$]+@`).ReplaceAllString(text,
		"${1}"+strings.ReplaceAll(fromEnvironment(owner+"_password"), "$", "$$")+"@")
	return pattern(`[\w.-]+=[^&;\s$][^&;\s]*`).ReplaceAllStringFunc(text, func(pair string) string {
		if key, _, _ := strings.Cut(pair, "="); isSecretName(key) || key == "key" {
			return key + "=" + fromEnvironment(owner+"_"+key)
		}
		return pair
	})
}

// scrub returns Talend's own text, for a comment or a todo, without what looks like a secret.
func (p *project) scrub(text string) string {
	text = p.plainSecrets.Replace(text)
	assignment := pattern(`(\bcontext\.(\w+)\s*=\s*")(?:\\.|[^"\\])+"`)
	text = assignment.ReplaceAllStringFunc(text, func(found string) string {
		if match := assignment.FindStringSubmatch(found); p.secretVariables[match[2]] {
			return match[1] + `…"`
		}
		return found
	})
	for _, secret := range [...]string{
		`(` + userInURL + `)[^/@\s]+(@)`,
		`(` + secretWords + `\w*"?\s*[=:,(]\s*")(?:\\.|[^"\\])+(")`,
		`(` + secretWords + `\w*=)[^&;\s"']+()`,
		`((?i:identified by|password) ')[^']+(')`,
		`(getConnection\([^;]*,\s*")[^"]*("\s*\))`,
		`()enc:[\w.]+:[\w+/=]+()`,
		`("(?:Bearer|Basic) )[^"]+(")`,
	} {
		text = pattern(secret).ReplaceAllString(text, "${1}…${2}")
	}
	return text
}

// scrubProse returns a note without the rest of a line that announces a secret.
func scrubProse(text string) string {
	return pattern(`(`+secretWords+`\pL*(?:[ \t]*[:=]|[ \t]+is\b)[ \t]*)[^\r\n]+`).ReplaceAllString(text, "${1}…")
}
