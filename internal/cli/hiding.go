package cli

import "github.com/spf13/pflag"

// hidingFlags adds the flags that keep columns' values in the source.
func hidingFlags(flags *pflag.FlagSet, exclude, hash *[]string, key *string) {
	flags.Var((*list)(exclude), "exclude-columns", "leave out these `columns`, such as users.ssn; * and ? are wildcards")
	flags.Var((*list)(hash), "hash-columns", "replace the values of these `columns` by their HMAC-SHA-256")
	flags.StringVar(key, "hash-key", "", "its secret `key`; better set UNBOTTLE_HASH_KEY_FILE")
}

func revealFlag(flags *pflag.FlagSet, reveal *[]string) {
	flags.Var((*list)(reveal), "reveal-columns", "give up these earlier `patterns` of --exclude-columns or --hash-columns")
}
