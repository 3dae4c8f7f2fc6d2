package mtls

//lint:file-ignore SA1019 Only the deprecated parser reads version 1 lists, which "openssl ca -gencrl" writes by default.

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"
)

type revocationList struct {
	file    *file
	signed  *pkix.CertificateList
	issuer  string
	scope   scope
	serials map[string]bool
	// provisional marks a list that was read while the files as a set were unusable.
	provisional bool
}

type revocations struct {
	lists []*revocationList
	// byIssuer saves checking signatures at each handshake. Only CAs of verified chains get into it.
	byIssuer sync.Map
}

func parseRevocations(files []*file, authorities []*x509.Certificate) (*revocations, error) {
	r := &revocations{}
	for _, f := range files {
		lists, err := f.revocationLists()
		if err != nil {
			return nil, f.wrapError(err)
		}
		r.lists = append(r.lists, lists...)
	}
	for _, list := range r.lists {
		// The list of an intermediate that only peers have can be checked no sooner than at a handshake.
		if slices.ContainsFunc(authorities, list.names) && !slices.ContainsFunc(authorities, list.isFrom) {
			return nil, list.file.wrapError(fmt.Errorf("is not signed by the CA %q that it names", list.issuer))
		}
		if !slices.ContainsFunc(r.lists, func(l *revocationList) bool { return l.issuer == list.issuer && l.inDate() }) {
			return nil, list.outOfDate()
		}
	}
	return r, nil
}

func (f *file) revocationLists() (lists []*revocationList, err error) {
	blocks, err := f.blocks("X509 CRL")
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		signed, err := x509.ParseDERCRL(block.Bytes)
		if err != nil {
			return nil, err
		}
		scope, err := parseScope(signed.TBSCertList.Extensions)
		if err != nil {
			return nil, err
		}
		list := &revocationList{
			file: f, signed: signed, issuer: signed.TBSCertList.Issuer.String(), scope: scope, serials: map[string]bool{},
		}
		for _, entry := range signed.TBSCertList.RevokedCertificates {
			list.serials[entry.SerialNumber.String()] = true
		}
		lists = append(lists, list)
	}
	return lists, nil
}

// withIssuers yields each certificate of a verified chain whose issuer is in the chain, and that issuer.
func withIssuers(chain []*x509.Certificate) iter.Seq2[*x509.Certificate, *x509.Certificate] {
	return func(yield func(certificate, issuer *x509.Certificate) bool) {
		for i, certificate := range chain {
			if i == len(chain)-1 && !isSelfIssued(certificate) || !yield(certificate, chain[min(i+1, len(chain)-1)]) {
				return
			}
		}
	}
}

// checkSerials refuses a verified chain if any list names one of its certificates.
func (r *revocations) checkSerials(chain []*x509.Certificate) error {
	for certificate, issuer := range withIssuers(chain) {
		for _, list := range r.from(issuer) {
			if list.serials[certificate.SerialNumber.String()] {
				return fmt.Errorf("%s is revoked by the %s", describe(certificate), list.file)
			}
		}
	}
	return nil
}

// check refuses a verified chain that has a revoked certificate. Like OpenSSL, it also refuses a certificate whose
// issuer has no list that covers it and is in date.
func (r *revocations) check(chain []*x509.Certificate) error {
	if len(r.lists) == 0 {
		return nil
	}
	if err := r.checkSerials(chain); err != nil {
		return err
	}
	for certificate, issuer := range withIssuers(chain) {
		lists := r.from(issuer)
		if len(lists) == 0 {
			return fmt.Errorf("%s: no revocation list is from its CA %q", describe(certificate), issuer.Subject)
		}
		lists = slices.DeleteFunc(slices.Clone(lists), func(l *revocationList) bool { return !l.scope.covers(certificate) })
		if len(lists) == 0 {
			return fmt.Errorf("%s: no complete revocation list is from its CA %q, only a delta list or one of another scope",
				describe(certificate), issuer.Subject)
		}
		if !slices.ContainsFunc(lists, (*revocationList).inDate) {
			return fmt.Errorf("%s cannot be checked: %w", describe(certificate), lists[0].outOfDate())
		}
	}
	return nil
}

func (r *revocations) from(issuer *x509.Certificate) (lists []*revocationList) {
	key := string(issuer.RawTBSCertificate)
	if known, ok := r.byIssuer.Load(key); ok {
		return known.([]*revocationList)
	}
	for _, list := range r.lists {
		if list.isFrom(issuer) {
			lists = append(lists, list)
		}
	}
	r.byIssuer.Store(key, lists)
	return lists
}

func (l *revocationList) names(ca *x509.Certificate) bool {
	var subject pkix.RDNSequence
	_, err := asn1.Unmarshal(ca.RawSubject, &subject)
	return err == nil && subject.String() == l.issuer
}

func (l *revocationList) isFrom(ca *x509.Certificate) bool {
	return l.names(ca) && ca.CheckCRLSignature(l.signed) == nil
}

func (l *revocationList) inDate() bool {
	due := l.signed.TBSCertList.NextUpdate
	return due.IsZero() || time.Now().Before(due)
}

func (l *revocationList) outOfDate() error {
	return l.file.wrapError(fmt.Errorf("expired at %s", formatTime(l.signed.TBSCertList.NextUpdate)))
}
