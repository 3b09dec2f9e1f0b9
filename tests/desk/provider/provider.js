// Usage: node provider.js SETTINGS
// SETTINGS is JSON: port, certificate, key, secret, redirect, and the groups of each person. Any password will do.

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const { port, certificate, key, secret, redirect, groups } = JSON.parse(process.argv[2]);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`https://localhost:${port}`, {
  clients: [{ client_id: "restante", client_secret: secret, redirect_uris: [redirect] }],
  claims: { openid: ["sub"], groups: ["groups"] },
  cookies: { keys: [secret] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: groups[sub] ?? [] }) }),
});

const tls = { cert: readFileSync(certificate), key: readFileSync(key) };
createServer(tls, provider.callback()).listen(port, "127.0.0.1", () => console.log("ready"));
