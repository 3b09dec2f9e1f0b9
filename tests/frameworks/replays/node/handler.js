// What the handlers of the Node applications do.

import { appendFileSync, existsSync } from "node:fs";

export const { AMQP_URL = "", ATTEMPTS = "", FIXED = "" } = process.env;

/**
 * Notes an attempt, and returns whether it succeeds.
 * @param {string} seen
 */
export function attempt(seen) {
  appendFileSync(ATTEMPTS, `${seen}\n`);
  return existsSync(FIXED);
}
