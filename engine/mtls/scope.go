package mtls

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
)

var (
	oidDeltaCRLIndicator        = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidIssuingDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
)

// scope says for which kinds of certificate a revocation list is complete. A list says nothing about a certificate
// that it does not name and does not cover. A delta list, for example, has only what changed since another list.
type scope struct{ leaves, authorities bool }

func parseScope(extensions []pkix.Extension) (scope, error) {
	s := scope{leaves: true, authorities: true}
	for _, extension := range extensions {
		switch {
		case extension.Id.Equal(oidDeltaCRLIndicator):
			return scope{}, nil
		case extension.Id.Equal(oidIssuingDistributionPoint):
			var point struct { // RFC 5280, section 5.2.5.
				Name            asn1.RawValue  `asn1:"optional,tag:0"`
				OnlyLeaves      bool           `asn1:"optional,tag:1"`
				OnlyAuthorities bool           `asn1:"optional,tag:2"`
				OnlyReasons     asn1.BitString `asn1:"optional,tag:3"`
				Indirect        bool           `asn1:"optional,tag:4"`
				OnlyAttributes  bool           `asn1:"optional,tag:5"`
			}
			if _, err := asn1.Unmarshal(extension.Value, &point); err != nil {
				return scope{}, fmt.Errorf("its issuing distribution point is damaged: %w", err)
			}
			if point.OnlyReasons.BitLength > 0 || point.OnlyAttributes {
				return scope{}, nil
			}
			s = scope{leaves: !point.OnlyAuthorities, authorities: !point.OnlyLeaves}
		}
	}
	return s, nil
}

func (s scope) covers(certificate *x509.Certificate) bool {
	if certificate.IsCA {
		return s.authorities
	}
	return s.leaves
}
