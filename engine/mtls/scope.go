package mtls

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
)

var (
	oidDeltaCRLIndicator        = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidIssuingDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
)

// tagURI marks a URI among general names (RFC 5280, section 4.2.1.6).
const tagURI = 6

// scope says for which kinds of certificate a revocation list is complete. A list says nothing about a certificate
// that it does not name and does not cover. A delta list, for example, has only what changed since another list.
type scope struct {
	leaves, authorities bool
	// points has the URIs of the list's distribution point. A CA that splits its list gives each part its own.
	points []string
}

func parseScope(extensions []pkix.Extension) (scope, error) {
	s := scope{leaves: true, authorities: true}
	for _, extension := range extensions {
		switch {
		case extension.Id.Equal(oidDeltaCRLIndicator):
			return scope{}, nil
		case extension.Id.Equal(oidIssuingDistributionPoint):
			var point struct { // RFC 5280, section 5.2.5.
				Name struct {
					Full []asn1.RawValue `asn1:"optional,tag:0"`
				} `asn1:"optional,tag:0"`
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
			for _, name := range point.Name.Full {
				if name.Tag == tagURI {
					s.points = append(s.points, string(name.Bytes))
				}
			}
		}
	}
	return s, nil
}

func (s scope) covers(certificate *x509.Certificate) bool {
	own := certificate.CRLDistributionPoints
	if len(s.points) > 0 && len(own) > 0 && !slices.ContainsFunc(own, func(uri string) bool { return slices.Contains(s.points, uri) }) {
		return false
	}
	if certificate.IsCA {
		return s.authorities
	}
	return s.leaves
}
