package talend

import (
	"cmp"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// transferFor returns the translation of a component that handles whole files, or nil.
func transferFor(kind string) func(*action) {
	switch kind {
	case "tFileCopy":
		return (*action).copyFile
	case "tFileDelete":
		return (*action).deleteFile
	case "tCreateTemporaryFile":
		return (*action).nameTemporaryFile
	case "tFileExist":
		return func(a *action) { a.exists("EXISTS", "list", a.pathOf(a.node, "FILE_NAME")) }
	case "tS3BucketExist":
		return func(a *action) {
			a.remark("Talend asked whether the bucket exists, and did nothing if not; here the job then fails.")
			a.offerCount(a.id+"_BUCKET_EXIST", "true", java.Boolean)
		}
	case "tS3Get", "tS3Put", "tS3Copy", "tS3Delete":
		return (*action).transferS3
	case "tFTPGet", "tFTPPut", "tFTPDelete", "tFTPRename", "tFTPFileExist":
		return (*action).transferSFTP
	}
	return nil
}

func (a *action) exists(key string, pairs ...any) {
	a.add(pairs...)
	a.offerCount(a.id+"_"+key, identifier(a.last)+".rows_read > 0", java.Boolean)
}

// nameTemporaryFile gives the path that later components write to and read.
func (a *action) nameTemporaryFile() {
	name := a.name + "." + plainName(a.id) + "." + plainName(a.usual(a.text(a.node, "SUFFIX")))
	a.values[java.Global+a.id+"_FILEPATH"] = java.Text("work/" + name)
	a.remark("The temporary file of " + a.id + " is work/" + name + ", which each run replaces.")
}

func (a *action) copyFile() {
	if a.off("REPLACE_FILE") {
		refuse("Talend kept a file that was there already, and copy replaces it; ask with a subjob with list first")
	}
	verb := "copy"
	var from string
	if a.on("ENABLE_COPY_DIRECTORY") {
		from = a.folderOf(a.node, "SOURCE_DERECTORY") + "/**"
	} else {
		from = a.pathOf(a.node, "FILENAME")
	}
	if a.on("REMOVE_FILE") {
		verb = "move"
	}
	a.goesOn("FAILON")
	if folder := a.folderOf(a.node, "DESTINATION"); a.on("RENAME") {
		a.add(verb, from, "to", folder+"/"+a.text(a.node, "DESTINATION_RENAME"))
	} else {
		a.add(verb, from, "into", folder)
	}
}

func (a *action) deleteFile() {
	if a.on("FOLDER") || a.on("FOLDER_FILE") {
		refuse("delete takes files and leaves folders; write {delete: FOLDER/**} if that will do")
	}
	a.add("delete", a.pathOf(a.node, "FILENAME"))
}

// owner returns the component that has the connection of another, which may be that one itself.
func (j *job) owner(n *node) *node {
	if !n.on("USE_EXISTING_CONNECTION") {
		return n
	}
	id := n.get("CONNECTION", "CONNECTION_"+strings.ToUpper(n.get("DBTYPE")))
	for _, other := range j.process.Nodes {
		if other.id == id && other.on("USE_SHARED_CONNECTION") && other.get("HOST") == `""` {
			refuse("its connection is one that another job opens; name it under connections")
		} else if other.id == id {
			return other
		}
	}
	refuse("its connection %s is not in this job; declare one under connections", id)
	return nil
}

// secret returns the parameter that a setting names, or else an environment variable. Talend's own value is never read.
func (j *job) secret(n *node, name string, settings ...string) string {
	if match := pattern(`^context\.(\w+)$`).FindStringSubmatch(n.get(settings...)); match != nil && j.declares(match[1]) {
		return j.contextText(match[1])
	}
	return fromEnvironment(name)
}

func (j *job) s3Address(bucket, key string) string {
	return "s3://" + j.orElse(j.textOf("bucket", j.evaluate(bucket)), "unset") + "/" + j.textOf("key", j.evaluate(key))
}

func (j *job) s3(n *node) any {
	n = j.owner(n)
	refuseOptions(n, "ASSUME_ROLE", "ENCRYPT")
	settings := newObject("type", "s3")
	if n.on("USE_REGION_ENDPOINT") {
		endpoint := j.text(n, "REGION_ENDPOINT")
		if !strings.Contains(j.usual(endpoint), "://") {
			endpoint = "https://" + endpoint
		}
		settings.set("url", endpoint)
	}
	if region := n.get("REGION"); region != "DEFAULT" && region != "" {
		settings.set("region", j.text(n, "REGION"))
	}
	switch provider := n.get("CREDENTIAL_PROVIDER"); {
	case n.on("INHERIT_CREDENTIALS") || provider == "INHERIT_CREDENTIALS":
		settings.set("instance_role", true)
	case provider == "PROFILE_CREDENTIALS":
		settings.set("profile", j.text(n, "PROFILE_NAME"))
	default:
		settings.set("username", j.secret(n, "AWS_ACCESS_KEY_ID", "ACCESS_KEY"),
			"password", j.secret(n, "AWS_SECRET_ACCESS_KEY", "SECRET_KEY"))
	}
	return j.connection(cmp.Or(plainName(n.get("LABEL")), "s3"), settings)
}

func (a *action) transferS3() {
	refuseOptions(a.node, "USE_SELECT", "ENABLE_SERVER_SIDE_ENCRYPTION", "ACCESS_CONTROL_LIST", "ENABLE_OBJECT_LOCK",
		"GLOBALMAP_INPUTSTREAM")
	a.goesOn("DIE_ON_ERROR")
	connection := a.s3(a.node)
	if a.Kind == "tS3Copy" {
		a.add("copy", a.s3Address(a.get("FROM_BUCKET"), a.get("FROM_KEY")),
			"to", a.s3Address(a.get("TO_BUCKET"), a.get("TO_KEY")), "connection", connection)
		return
	}
	switch address := a.s3Address(a.get("BUCKET"), a.get("KEY")); a.Kind {
	case "tS3Get":
		a.add("copy", address, "to", a.pathOf(a.node, "FILE"), "connection", connection)
	case "tS3Put":
		a.add("copy", a.pathOf(a.node, "FILE"), "to", address, "connection", connection)
	default:
		a.add("delete", address, "connection", connection)
	}
}

// sftp returns a connection, and the address of a folder on it.
func (j *job) sftp(n *node, folderSetting string) (connection any, folder string) {
	server := j.owner(n)
	if !server.on("SFTP") {
		refuse("jobrun speaks SFTP, but not FTP or FTPS; use an sftp connection if the server offers that, or curl in a " +
			"subjob with command")
	}
	refuseOptions(server, "USE_PROXY")
	host := j.orElse(j.text(server, "HOST"), "localhost")
	name := cmp.Or(plainName(server.get("LABEL")), plainName(strings.Split(j.usual(host), ".")[0]))
	settings := newObject("type", "sftp", "url", "sftp://"+host+j.port(server, "22"),
		"username", j.text(server, "USER", "USERNAME"))
	if server.get("AUTH_METHOD") == "PUBLICKEY" {
		settings.set("key", j.sharedPath(server, "PRIVATEKEY"),
			"key_password", j.secret(server, name+"_passphrase", "PASSPHRASE"))
	} else {
		settings.set("password", j.secret(server, name+"_password", "PASS", "PASSWORD"))
	}
	j.note("Talend accepted any host key; here the server's must be in ~/.ssh/known_hosts.")
	folder = strings.TrimSuffix(j.text(n, folderSetting), "/")
	if usual := j.usual(j.text(n, folderSetting)); !strings.HasPrefix(usual, "/") {
		folder = strings.TrimSuffix("/~/"+strings.TrimPrefix(folder, "./"), "/.")
	}
	return j.connection(name, settings), "sftp://" + host + strings.TrimSuffix(folder, "/")
}

// port returns a colon and the port, unless that is the usual one.
func (j *job) port(n *node, usual string) string {
	if port := j.orElse(j.text(n, "PORT"), usual); port != usual {
		return ":" + port
	}
	return ""
}

// sharedPath returns a path for a shared connection, whose file lies two folders down.
func (j *job) sharedPath(n *node, setting string) string {
	path := strings.TrimPrefix(j.pathOf(n, setting), j.up)
	if strings.HasPrefix(path, "${") {
		return path
	}
	return "../../" + path
}

func (a *action) transferSFTP() {
	refuseOptions(a.node, "PERL5_REGEX")
	if mode := a.get("SFTPOVERWRITE"); mode == "append" || mode == "never" {
		refuse("copy replaces a file that is there already; ask with a subjob with list first")
	}
	a.goesOn("DIE_ON_ERROR")
	connection, folder := a.sftp(a.node, "REMOTEDIR")
	switch a.Kind {
	case "tFTPGet":
		a.add("copy", folder+"/"+a.masks(a.node, false), "into", a.folderOf(a.node, "LOCALDIR"), "connection", connection)
	case "tFTPDelete":
		a.add("delete", folder+"/"+a.masks(a.node, false), "connection", connection)
	case "tFTPFileExist":
		a.exists("EXISTS", "list", folder+"/"+a.text(a.node, "FILENAME"), "connection", connection)
	default:
		for _, row := range a.rows("FILES") {
			verb, from := "move", folder
			if a.Kind == "tFTPPut" {
				verb, from = "copy", a.folderOf(a.node, "LOCALDIR")
			}
			from += "/" + a.textOf("mask", a.evaluate(row["FILEMASK"]))
			if name := a.textOf("new_name", a.evaluate(row["NEWNAME"])); name != "" {
				a.add(verb, from, "to", folder+"/"+name, "connection", connection)
			} else {
				a.add(verb, from, "into", folder, "connection", connection)
			}
		}
	}
}
