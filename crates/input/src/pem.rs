//! Certificates and keys in PEM. An error says what is wrong with "it", and the caller names the file.

use std::fs::File;
use std::io;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text_file;

const LIMIT_BYTES: u64 = 4 << 20;

/// The contents of one file.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem(String);

impl Pem {
    pub fn read(path: &Path) -> io::Result<Self> {
        text_file::read_at_most(File::open(path)?, LIMIT_BYTES).map(|bytes| Self::decode(&bytes))
    }

    /// Text outside the blocks is ignored, so it need not be valid.
    fn decode(bytes: &[u8]) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // The parser silently skips a block that does not start its line, as when files were joined or indented.
        let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
        Self(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
    }

    /// At least one.
    pub fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_slice_iter(self.0.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => Ok(found),
            Ok(_) => Err(io::Error::other(
                "it holds no certificate in PEM (-----BEGIN CERTIFICATE-----); `openssl x509` converts one from DER, \
                 and `openssl pkcs12` from PKCS #12",
            )),
            Err(_) => Err(io::Error::other("its PEM is damaged or cut short")),
        }
    }

    pub fn key(&self) -> io::Result<PrivateKeyDer<'static>> {
        let advice = "it holds no private key in PEM, or one that needs a passphrase; `openssl pkey` converts either";
        // The parser's own error may quote the key.
        PrivateKeyDer::from_pem_slice(self.0.as_bytes()).map_err(|_| io::Error::other(advice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";

    #[test]
    fn a_chain_is_whole_however_it_was_saved() {
        let chain = BLOCK.repeat(2);
        for (how, bytes) in [
            ("joined, with marks", format!("\u{feff}{BLOCK}").repeat(2).into_bytes()),
            ("joined, with no final newline", BLOCK.trim_end().repeat(2).into_bytes()),
            ("CRLF and blank lines", chain.replace('\n', "\r\n\r\n").into_bytes()),
            ("indented", chain.replace('\n', " \n  ").into_bytes()),
            ("UTF-16", format!("\u{feff}{chain}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("a comment in Latin-1", [b"subject=M\xfcller\n", chain.as_bytes()].concat()),
        ] {
            let found = Pem::decode(&bytes).certificates().unwrap();
            assert_eq!(found.iter().map(|der| der.to_vec()).collect::<Vec<_>>(), [[1, 2, 3]; 2], "{how}");
        }
    }
}
