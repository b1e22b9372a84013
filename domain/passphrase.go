package domain

import (
	"crypto/hmac"
	"iter"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// CheckPassphrase rejects text that is not valid as a passphrase. The empty text means no passphrase.
func CheckPassphrase(text string) error { return CheckText("passphrase", text, 128) }

// CheckNewPassphrase rejects a passphrase that a new packet may not have.
func CheckNewPassphrase(text string) error {
	if text != "" && NormalizePassphrase(text) == "" {
		return ErrInvalid.WithDetailf("passphrase is only white space or invisible characters")
	}
	return nil
}

// foldPassphrase removes differences of width, accent composition and letter case, and white space
// at the ends. Packets sent before NormalizePassphrase existed have the digest of this form.
func foldPassphrase(text string) string {
	return strings.TrimSpace(norm.NFKC.String(cases.Fold().String(norm.NFKC.String(text))))
}

// NormalizePassphrase returns one spelling for all texts that look the same. In addition to
// foldPassphrase, it removes invisible characters, unifies the punctuation that keyboards
// substitute, and reduces each run of white space to one space.
func NormalizePassphrase(text string) string {
	// The first pass lets a letter compose with an accent behind an invisible character. The second
	// covers the characters that NFKC produces.
	text = foldPassphrase(strings.Map(mapLookAlike, text))
	return strings.Join(strings.Fields(strings.Map(mapLookAlike, text)), " ")
}

// mapLookAlike returns the representative of r's look-alikes, or -1 if r is invisible.
func mapLookAlike(r rune) rune {
	switch r {
	case '‘', '’', '‛', 'ʼ', '′', '´', '`':
		return '\''
	case '“', '”', '‟', '″':
		return '"'
	case '‐', '‑', '‒', '–', '—', '―', '−':
		return '-'
	case '•', '‧', '∙', '⋅', '・':
		return '·'
	case '〜', '∼':
		return '~'
	case '\u2800': // the blank Braille pattern
		return ' '
	}
	// This is Unicode's Default_Ignorable_Code_Point, plus a few format controls that have no glyph either.
	if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) &&
		!unicode.Is(unicode.Prepended_Concatenation_Mark, r) {
		return -1
	}
	return r
}

const (
	emojiSelector = "\ufe0f"
	keycapMark    = '\u20e3'
	// maxSubstitutions bounds the spellings that one wrong passphrase costs to 2^maxSubstitutions.
	maxSubstitutions = 5
)

// listSubstitutions returns, as old and new, the changes that another keyboard may have made to text.
func listSubstitutions(text string) (substitutions [][2]string) {
	for _, r := range text {
		var substitution [2]string
		switch {
		case r == '\'':
			substitution = [2]string{"'", "’"}
		case r == keycapMark:
			substitution = [2]string{string(r), emojiSelector + string(r)}
		case r > unicode.MaxASCII && unicode.IsSymbol(r), strings.ContainsRune("‼⁉ℹ〰〽", r):
			substitution = [2]string{string(r), string(r) + emojiSelector}
		default:
			continue
		}
		if len(substitutions) < maxSubstitutions && !slices.Contains(substitutions, substitution) {
			substitutions = append(substitutions, substitution)
		}
	}
	return substitutions
}

// ListPassphraseSpellings yields the forms under which a packet may have stored text: first the
// normalized one, and then the folded forms of text and of its common look-alikes. Only a digest is
// stored, so an old packet's passphrase cannot be normalized afterwards.
func ListPassphraseSpellings(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(NormalizePassphrase(text)) || !yield(foldPassphrase(text)) {
			return
		}
		base := strings.NewReplacer(emojiSelector, "", "’", "'").Replace(text)
		substitutions := listSubstitutions(base)
		for subset := range 1 << len(substitutions) {
			spelling := base
			for i, substitution := range substitutions {
				if subset&(1<<i) != 0 {
					spelling = strings.ReplaceAll(spelling, substitution[0], substitution[1])
				}
			}
			if !yield(foldPassphrase(spelling)) {
				return
			}
		}
	}
}

// matchesPassphrase reports whether the packet's passphrase is a spelling of text.
func (p *Packet) matchesPassphrase(text string) bool {
	if text == "" {
		return false
	}
	for spelling := range ListPassphraseSpellings(text) {
		if hmac.Equal([]byte(p.secret.Digest(spelling)), []byte(p.state.Sent.Passphrase)) {
			return true
		}
	}
	return false
}
